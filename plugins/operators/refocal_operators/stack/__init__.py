"""Operators for focal stacks (Preza and Conchello, 2004).

The blur is the same across y and x, so at each lateral frequency k the image's planes are one
small matrix times the specimen's: image[i, k] = sum over j of K[k][i, j] specimen[j, k].
"""
