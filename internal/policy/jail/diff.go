package jail

import (
	"slices"
	"strings"

	"quoll/schemas/plan"
)

// The effects of a Change.
const (
	Widens  = "widens"
	Narrows = "narrows"
	Neutral = "changes"
)

// A Change is an entry that one of two policies has, and that the other does not imply.
type Change struct {
	Effect string `json:"effect"`
	Added  bool   `json:"added"`
	Entry
}

// Diff says what going from a to b does, on any architecture, with what widens first. Where it
// cannot show that one rule lies within another, it says that the rule widens.
func Diff(a, b *Policy) []Change {
	changes := []Change{}
	for _, arch := range Architectures {
		before := a.Entries(arch)
		after := b.Entries(arch)
		for _, change := range slices.Concat(changesFor(after, before, true), changesFor(before, after, false)) {
			if !slices.ContainsFunc(changes, change.sameAs) {
				changes = append(changes, change)
			}
		}
	}
	order := []string{Widens, Narrows, Neutral}
	slices.SortStableFunc(changes, func(x, y Change) int {
		return slices.Index(order, x.Effect) - slices.Index(order, y.Effect)
	})
	return changes
}

func (c Change) sameAs(other Change) bool {
	return c.Added == other.Added && c.Kind == other.Kind && c.Name == other.Name && c.Detail == other.Detail
}

// changesFor returns a change for each of the entries that the others do not imply.
func changesFor(entries, others []Entry, added bool) []Change {
	var changes []Change
	for _, entry := range entries {
		if !entry.impliedBy(others) {
			changes = append(changes, Change{Effect: entry.effect(added), Added: added, Entry: entry})
		}
	}
	return changes
}

// effect says what adding or removing the entry does.
func (e Entry) effect(added bool) string {
	switch {
	case e.Kind == KindRefuse:
		return Neutral // The call is not made, whether it fails or kills.
	case e.isGrant() == added:
		return Widens
	default:
		return Narrows
	}
}

// isGrant reports whether the entry lets the process do something. Any other entry restricts it.
func (e Entry) isGrant() bool {
	switch e.Kind {
	case KindDescriptor, KindPath, KindConnect, KindAllow:
		return true
	case KindDefault:
		return e.Name == "allow"
	default:
		return false
	}
}

// impliedBy reports whether other entries already say all that this one does.
func (e Entry) impliedBy(others []Entry) bool {
	if e.when != nil {
		return e.ruleImpliedBy(others)
	}
	for _, other := range others {
		isAbove := e.Kind == KindPath && strings.HasPrefix(e.Name, strings.TrimSuffix(other.Name, "/")+"/")
		if other.Kind != e.Kind || (other.Name != e.Name && !isAbove) {
			continue
		}
		if e.Kind == KindLimit {
			return other.number <= e.number
		}
		if accessIncludes(other.access, e.access) {
			return true
		}
	}
	return false
}

func accessIncludes(wide, narrow string) bool {
	return narrow == "" || narrow == wide || (narrow == "read" && (wide == "load" || wide == "write"))
}

// ruleImpliedBy reports whether each of a rule's alternatives lies within one of a rule with the same call and errno.
func (e Entry) ruleImpliedBy(others []Entry) bool {
	var covered [][]plan.Condition
	for _, other := range others {
		if other.Kind == e.Kind && other.Name == e.Name && other.number == e.number {
			covered = append(covered, other.when...)
		}
	}
	for _, narrow := range e.when {
		if !slices.ContainsFunc(covered, func(wide []plan.Condition) bool { return allImply(narrow, wide) }) {
			return false
		}
	}
	return true
}
