"""From a recipe to restored volumes: resolve it, plan its jobs, execute them, write the results."""
