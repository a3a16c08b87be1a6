package jail

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"quoll/schemas/plan"
)

// The kinds of Entry, in the order in which they are listed.
const (
	KindDefault    = "default"
	KindNamespace  = "namespace"
	KindUser       = "user"
	KindLimit      = "limit"
	KindDescriptor = "descriptor"
	KindPath       = "path"
	KindConnect    = "connect"
	KindAllow      = "allow"
	KindRefuse     = "refuse"
	KindDeny       = "deny"
)

var kinds = []string{KindDefault, KindNamespace, KindUser, KindLimit, KindDescriptor, KindPath, KindConnect, KindAllow, KindRefuse, KindDeny}

// An Entry is one thing that a policy says, about one call, path or descriptor.
type Entry struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
	Why    string `json:"why"`
	Where  string `json:"where"`

	// What Detail comes to, for those who compare.
	access string
	number uint64
	when   [][]plan.Condition
}

// Entries flattens a policy that Parse has returned, for one architecture.
func (p *Policy) Entries(arch string) []Entry {
	entries := []Entry{{Kind: KindDefault, Name: "kill", Why: "Any other call is journalled, and the process is killed.", Where: p.File}}
	if p.DenyList {
		entries[0].Name, entries[0].Why = "allow", "Any other call is allowed, and there is no Landlock."
	}
	add := func(r Reason, e Entry) {
		e.Why, e.Where = r.Why, r.Where
		entries = append(entries, e)
	}
	limit := func(r Reason, name string, value uint64) {
		add(r, Entry{Kind: KindLimit, Name: name, Detail: fmt.Sprint(value), number: value})
	}
	if i := p.Isolate; i != nil {
		for _, name := range i.Namespaces {
			add(i.Reason, Entry{Kind: KindNamespace, Name: name})
		}
		if i.DropRoot {
			add(Reason{"If Quoll is started as root, this process is not.", i.Where}, Entry{Kind: KindUser, Name: "nobody"})
		}
	}
	if c := p.Cgroup; c != nil {
		limit(c.Reason, "cgroup memory_mib", c.MemoryMiB)
		limit(c.Reason, "cgroup tasks", uint64(c.Tasks))
	}
	for _, l := range p.Limits {
		limit(l.Reason, l.Name, l.Value)
	}
	for _, d := range p.Descriptors {
		add(d.Reason, Entry{Kind: KindDescriptor, Name: d.Name, Detail: strings.TrimSpace(fmt.Sprint(d.Number, " ", d.Access)), access: d.Access})
	}
	for _, grant := range p.Paths {
		for _, path := range grant.Paths {
			add(grant.Reason, Entry{Kind: KindPath, Name: path, Detail: grant.Access, access: grant.Access})
		}
	}
	for _, c := range p.Connects {
		add(c.Reason, Entry{Kind: KindConnect, Name: c.To})
	}
	for kind, rules := range map[string][]Rule{KindAllow: p.Allow, KindRefuse: p.Refuse, KindDeny: p.Deny} {
		for _, rule := range rules {
			when, _ := p.Alternatives(rule, arch) // Parse has checked it.
			detail := strings.Join(rule.When, ", ")
			if rule.Errno != "" {
				detail = strings.TrimSpace(detail + " -> " + rule.Errno)
			}
			for _, call := range rule.Calls {
				if slices.Contains(CallNames(arch), call) {
					add(rule.Reason, Entry{Kind: kind, Name: call, Detail: detail, number: uint64(errnos[rule.Errno]), when: when})
				}
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), strings.Compare(a.Name, b.Name))
	})
	return entries
}

// Digest identifies what entries enforce. Reasons, order and spelling do not change it.
func Digest(entries []Entry) string {
	var facts []string
	for _, e := range entries {
		if e.when == nil {
			facts = append(facts, fmt.Sprintf("%s %q %q", e.Kind, e.Name, e.Detail))
		}
		for _, when := range e.when {
			fact := fmt.Sprintf("%s %q %d", e.Kind, e.Name, e.number)
			for _, c := range slices.SortedFunc(slices.Values(when), func(a, b plan.Condition) int { return cmp.Compare(a.Argument, b.Argument) }) {
				fact += fmt.Sprintf(" (%d %t %x %x %t)", c.Argument, c.Less, c.Mask, c.Value, c.OwnPid)
			}
			facts = append(facts, fact)
		}
	}
	slices.Sort(facts)
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(strings.Join(slices.Compact(facts), "\n"))))
}
