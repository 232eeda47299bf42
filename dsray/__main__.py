from dsray.cli import main

main()
