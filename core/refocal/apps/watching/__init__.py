"""What a viewer needs: a recipe's choices and mistakes, a preview, and a run as it goes."""
