"""The table as text, Markdown, JSON, CSV and a static site, and what ``pick`` says about its answer."""
