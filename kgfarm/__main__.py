from kgfarm.cli import main

main(prog_name="kgfarm")
