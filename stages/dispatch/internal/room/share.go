package room

// A resource is what can be short.
type resource int

const (
	none resource = iota
	place
	memory
)

type amount struct{ places, memoryMB int }

func (a amount) plus(b amount) amount  { return amount{a.places + b.places, a.memoryMB + b.memoryMB} }
func (a amount) minus(b amount) amount { return amount{a.places - b.places, a.memoryMB - b.memoryMB} }

func (a amount) of(r resource) int {
	if r == place {
		return a.places
	}
	return a.memoryMB
}

// A tally says what is held, in all and by each tenant.
type tally struct {
	total amount
	held  map[string]amount
}

func (r *Room) tally(counts func(*Claim) bool) tally {
	t := tally{held: map[string]amount{}}
	for c := range r.claims {
		if counts(c) {
			t.add(c.tenant, c.held)
		}
	}
	return t
}

func (t *tally) add(tenant string, a amount) {
	t.total = t.total.plus(a)
	t.held[tenant] = t.held[tenant].plus(a)
}

func (t *tally) remove(c *Claim) { t.add(c.tenant, amount{}.minus(c.held)) }

// bounds returns how much there is to share on a host, and how much of that is the reserve.
func (r *Room) bounds(hostMB int) (size, reserve amount) {
	// The rest is for the system, the worker and the warm pool.
	size = amount{r.places, max(hostMB-max(hostMB/10, 512), 0)}
	reserve.memoryMB = min(max(size.memoryMB/16, ordinaryMB+overheadMB), size.memoryMB/4)
	if r.places >= 4 {
		reserve.places = max(r.places/16, 1)
	}
	return size, reserve
}

// Largest returns the most memory that one sandbox may have on the host of a need. A run cannot be paused, so one that
// took a shared host's reserve would keep every other tenant waiting. A reserve that holds no ordinary sandbox is not kept.
func (r *Room) Largest(need Need) int {
	size, reserve := r.bounds(need.HostMB)
	if !need.Shared || reserve.memoryMB < ordinaryMB+overheadMB {
		return need.HostMB
	}
	return size.memoryMB - reserve.memoryMB - overheadMB
}

// shortage returns what keeps a claim from having all that it asked for, if promised is left for others.
func (r *Room) shortage(c *Claim, t tally, promised amount) resource {
	size, reserve := r.bounds(c.hostMB)
	for _, kind := range []resource{place, memory} {
		whole, held := c.whole.of(kind), c.held.of(kind)
		others, own := t.total.of(kind)-held+promised.of(kind), t.held[c.tenant].of(kind)-held
		left := size.of(kind) - others - whole
		switch {
		case whole == held:
		case kind == memory && others == 0: // A sandbox alone may have the whole host.
		case left >= reserve.of(kind):
		case left >= 0 && (own == 0 || own+whole <= left): // Of the reserve, a tenant leaves as much as it holds.
		default:
			return kind
		}
	}
	return none
}
