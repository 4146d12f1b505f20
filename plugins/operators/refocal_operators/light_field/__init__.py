"""From a light-field frame to a volume, after Broxton et al., Optics Express 21, 25418 (2013).

Across y and x, lengths are in lenslets. A lenslet covers N x N pixels and s x s voxels of each
plane. A frequency is k + n on the sensor and k + m in the specimen, in cycles per lenslet, with
|k| <= 1/2; the whole numbers n and m name its aliases. As the optics repeat with every lenslet,

    image(k + n) = sum over planes z and aliases m of H[k][z, m, n] specimen(z, k + m).
"""
