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
		before, after := a.Entries(arch), b.Entries(arch)
		for _, change := range slices.Concat(unimplied(after, before, true), unimplied(before, after, false)) {
			if !slices.ContainsFunc(changes, func(c Change) bool {
				return c.Added == change.Added && c.Kind == change.Kind && c.Name == change.Name && c.Detail == change.Detail
			}) {
				changes = append(changes, change)
			}
		}
	}
	order := []string{Widens, Narrows, Neutral}
	slices.SortStableFunc(changes, func(x, y Change) int { return slices.Index(order, x.Effect) - slices.Index(order, y.Effect) })
	return changes
}

func unimplied(entries, others []Entry, added bool) (changes []Change) {
	for _, e := range entries {
		if e.impliedBy(others) {
			continue
		}
		grants := slices.Contains([]string{KindDescriptor, KindPath, KindConnect, KindAllow}, e.Kind) || e.Kind == KindDefault && e.Name == "allow"
		change := Change{Narrows, added, e}
		if e.Kind == KindRefuse {
			change.Effect = Neutral // The call is not made, whether it fails or kills.
		} else if grants == added {
			change.Effect = Widens
		}
		changes = append(changes, change)
	}
	return changes
}

func (e Entry) impliedBy(others []Entry) bool {
	var when [][]plan.Condition
	for _, o := range others {
		above := e.Kind == KindPath && strings.HasPrefix(e.Name, strings.TrimSuffix(o.Name, "/")+"/")
		if o.Kind != e.Kind || o.Name != e.Name && !above {
			continue
		}
		switch {
		case e.when != nil:
			if o.number == e.number {
				when = append(when, o.when...)
			}
		case e.Kind == KindLimit:
			return o.number <= e.number
		case e.access == "" || e.access == o.access || e.access == "read" && (o.access == "load" || o.access == "write"):
			return true
		}
	}
	uncovered := func(narrow []plan.Condition) bool {
		return !slices.ContainsFunc(when, func(wide []plan.Condition) bool { return implies(narrow, wide) })
	}
	return e.when != nil && !slices.ContainsFunc(e.when, uncovered)
}

// implies reports whether all arguments that meet narrow meet wide.
func implies(narrow, wide []plan.Condition) bool {
	return !slices.ContainsFunc(wide, func(w plan.Condition) bool {
		return !slices.ContainsFunc(narrow, func(n plan.Condition) bool {
			switch {
			case n.Argument != w.Argument || n.OwnPid || w.OwnPid:
				return n == w
			case w.Less && n.Less:
				return n.Value <= w.Value
			case w.Less:
				return n.Value|^n.Mask < w.Value
			}
			return !n.Less && n.Mask&w.Mask == w.Mask && n.Value&w.Mask == w.Value
		})
	})
}

// overlap reports whether some arguments might meet both rules.
func (p *Policy) overlap(a, b Rule) bool {
	first, _ := p.Alternatives(a, Architectures[0]) // Both have been checked.
	second, _ := p.Alternatives(b, Architectures[0])
	return slices.ContainsFunc(first, func(x []plan.Condition) bool {
		return slices.ContainsFunc(second, func(y []plan.Condition) bool { return !exclusive(x, y) })
	})
}

func exclusive(x, y []plan.Condition) bool {
	return slices.ContainsFunc(x, func(a plan.Condition) bool {
		return slices.ContainsFunc(y, func(b plan.Condition) bool {
			return a.Argument == b.Argument && !a.Less && !b.Less && !a.OwnPid && !b.OwnPid && (a.Value^b.Value)&a.Mask&b.Mask != 0
		})
	})
}
