"""The user's own project, read without running any of it: requirements, source trees and their metadata."""
