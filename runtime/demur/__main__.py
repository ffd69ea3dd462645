from demur.cli import main

main(prog_name="demur")
