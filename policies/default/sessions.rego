# How many sessions and snapshots a tenant may have, and how long a session lasts.
#
# Every other rule applies to each turn too. A turn's request has its session's
# back end, template, memory, CPUs, root and secret variables filled in.
package sluice.admission

sessions contains data.settings.sessions
