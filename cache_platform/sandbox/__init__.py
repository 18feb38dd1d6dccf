"""Local servers, sample data and stand-ins for Sunbird's two HTTP APIs. Nothing in production imports this."""
