"""`@benchpy.kernel`: a plain function on arrays as a back end's kernel."""
