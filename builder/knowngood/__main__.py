from knowngood.cli import main

main()
