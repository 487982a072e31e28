"""Membership from hostnames and registries, against the real servers.

servers.py   the registries, behind one interface
scenario.py  what every source must get through, and the tools for it
"""
