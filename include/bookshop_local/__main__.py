from bookshop_local.cli import main

raise SystemExit(main())
