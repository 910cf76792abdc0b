"""An audit as one offline page, for a reader who has never seen the manual."""
