"""What a tenant installs, rendered from Jinja2 templates."""
