"""`python -m parenv`."""

from parenv.cli import main

raise SystemExit(main())
