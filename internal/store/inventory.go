package store

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Item describes an object, complete or not.
type Item struct {
	Name string
	// Seal has no digest unless the object is complete. Its size is then where the last chunk ends.
	Seal
	// Stored is when it was last written to.
	Stored time.Time
}

// Inventory returns up to limit of a space's objects whose names follow after, by name, and whether there are more.
func (c *Chunks) Inventory(ctx context.Context, space, after string, limit int) (items []Item, more bool, err error) {
	ends, err := c.ends(ctx, space, "*")
	if err != nil {
		return nil, false, err
	}
	for _, name := range slices.Sorted(maps.Keys(ends)) {
		if name <= after {
			continue
		}
		if len(items) == limit {
			return items, true, nil
		}
		item, err := c.describe(ctx, space, name, ends[name])
		if err == nil {
			items = append(items, item)
		} else if !errors.Is(err, ErrNotFound) { // It may have been removed meanwhile.
			return nil, false, err
		}
	}
	return items, false, nil
}

// Describe returns one object, complete or not, or [ErrNotFound].
func (c *Chunks) Describe(ctx context.Context, space, name string) (Item, error) {
	ends, err := c.ends(ctx, space, name)
	if err != nil {
		return Item{}, err
	}
	return c.describe(ctx, space, name, ends[name])
}

// Delete erases an object. Its seal goes first, so that a failure leaves nothing that passes for complete.
func (c *Chunks) Delete(ctx context.Context, space, name string) error {
	if err := c.Erase(ctx, c.subject(space, name, "seal"), 0); err != nil {
		return err
	}
	return c.Remove(ctx, space, name)
}

// ends returns the offset of the last chunk of each object that a name, or a wildcard, matches.
func (c *Chunks) ends(ctx context.Context, space, name string) (map[string]int64, error) {
	subjects, err := c.Subjects(ctx, c.subject(space, name, "*"))
	if err != nil {
		return nil, err
	}
	ends := map[string]int64{}
	for _, subject := range subjects {
		name, part, _ := strings.Cut(strings.TrimPrefix(subject, c.prefix+"."+space+"."), ".")
		offset, _ := strconv.ParseInt(part, 10, 64) // A seal counts as 0.
		ends[name] = max(ends[name], offset)
	}
	return ends, nil
}

func (c *Chunks) describe(ctx context.Context, space, name string, end int64) (Item, error) {
	item := Item{Name: name}
	msg, err := c.Last(ctx, c.subject(space, name, "seal"))
	if err == nil {
		item.Stored = msg.Time
		err = json.Unmarshal(msg.Data, &item.Seal)
		return item, err
	}
	if errors.Is(err, ErrNotFound) {
		msg, err = c.Last(ctx, c.chunkSubject(space, name, end))
	}
	if err != nil {
		return Item{}, err
	}
	item.Size, item.Stored = end+int64(len(msg.Data)), msg.Time
	return item, nil
}
