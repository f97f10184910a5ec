# How many volumes a tenant may have, and how large each may be.
#
# To keep a caller from one, add a `deny` over input.request.volumes. A turn's
# request has its session's volumes filled in, and deleting a volume is judged
# as a request that writes to it.
package sluice.admission

volumes contains data.settings.volumes
