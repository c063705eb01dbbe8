from benchpy.cli import main

main(prog_name="benchpy")
