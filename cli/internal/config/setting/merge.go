package setting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Clone gives s lists of its own, and an empty one for each that is nil.
func (t Table[S]) Clone(s *S) {
	for _, d := range t {
		d.clone(s)
	}
}

func (d Setting[S, T]) clone(s *S) { d.set(s, d.get(s)) }

// Displace drops from s the items whose slots the items of added take.
func (t Table[S]) Displace(s *S, added S) {
	for _, d := range t {
		d.displace(s, &added)
	}
}

func (d Setting[S, T]) displace(from, added *S) {
	if d.Slot != nil {
		d.set(from, without(d.get(from), d.get(added), d.Slot))
	}
}

// Add gives s the values that are set in part, and the items of part's lists that it lacks.
func (t Table[S]) Add(s *S, part S) {
	for _, d := range t {
		d.displace(s, &part)
		d.add(s, &part)
	}
}

func (d Setting[S, T]) add(to, part *S) {
	had := d.get(to)
	d.set(to, append(had, without(d.get(part), had, identity)...))
}

// Subtract takes part's items from the lists of s. A value that is the same in both becomes zero.
func (t Table[S]) Subtract(s *S, part S) {
	for _, d := range t {
		d.subtract(s, &part)
	}
}

func (d Setting[S, T]) subtract(from, part *S) {
	d.set(from, without(d.get(from), d.get(part), identity))
}

// CopyLive gives s those settings of from that can change while a VM runs.
func (t Table[S]) CopyLive(s *S, from S) {
	for _, d := range t {
		d.copyIfLive(s, &from)
	}
}

func (d Setting[S, T]) copyIfLive(to, from *S) {
	if d.Live {
		d.set(to, d.get(from))
	}
}

// without drops from items each that has the same key as one of the others.
func without[T any](items, others []T, key func(T) string) []T {
	taken := map[string]bool{}
	for _, other := range others {
		taken[key(other)] = true
	}
	return slices.DeleteFunc(items, func(item T) bool { return taken[key(item)] })
}

// An UndoFlag describes the flag that removes items of the setting with that key.
type UndoFlag struct {
	Key         Key
	Name, Usage string
}

// UndoFlags returns those flags, in the table's order.
func (t Table[S]) UndoFlags() []UndoFlag {
	var flags []UndoFlag
	for _, d := range t {
		if flag, exists := d.undoFlag(); exists {
			flags = append(flags, flag)
		}
	}
	return flags
}

func (d Setting[S, T]) undoFlag() (UndoFlag, bool) {
	if d.Undo == nil {
		return UndoFlag{}, false
	}
	return UndoFlag{Key: d.Key, Name: d.Undo.Flag, Usage: d.Undo.Usage}, true
}

// Removals are the arguments of the undo flags as they were typed, by the keys of their settings.
type Removals map[Key][]string

// Remove takes the named items from s. It fails if an argument names none.
func (t Table[S]) Remove(s *S, removals Removals) error {
	var errs []error
	for _, d := range t {
		errs = append(errs, d.remove(s, removals))
	}
	return errors.Join(errs...)
}

func (d Setting[S, T]) remove(s *S, removals Removals) error {
	had := d.get(s)
	for _, typed := range removals[d.Key] {
		matches := func(item T) bool { return d.Undo.Matches(item, strings.TrimSpace(typed)) }
		if !slices.ContainsFunc(had, matches) {
			// What was typed is not repeated, in case it is a key.
			return fmt.Errorf("--%s names nothing that the VM has; it has %s", d.Undo.Flag, d.names(had))
		}
		d.set(s, slices.DeleteFunc(d.get(s), matches))
	}
	return nil
}

func (d Setting[S, T]) names(items []T) string {
	name := d.format
	if d.Undo.Name != nil {
		name = d.Undo.Name
	}
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}
