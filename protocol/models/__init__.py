"""Models' APIs: their providers, logins, dialects and prices, and the one client for them."""
