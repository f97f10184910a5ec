# This covers what is granted without being asked for, such as the package indexes.
package sluice.egress

deny contains {"rule": "no-network", "message": "sandboxes here have no network"}
