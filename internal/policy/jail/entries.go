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

var kinds = []string{
	KindDefault, KindNamespace, KindUser, KindLimit, KindDescriptor, KindPath, KindConnect,
	KindAllow, KindRefuse, KindDeny,
}

// An Entry is one thing that a policy says, about one call, path or descriptor.
type Entry struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
	Why    string `json:"why"`
	Where  string `json:"where"`

	// These have what Detail says as data, for comparing entries. number is a limit's value, or a rule's errno.
	access string
	number uint64
	when   [][]plan.Condition
}

type entryList []Entry

func (l *entryList) add(reason Reason, entry Entry) {
	entry.Why = reason.Why
	entry.Where = reason.Where
	*l = append(*l, entry)
}

func (l *entryList) addLimit(reason Reason, name string, value uint64) {
	l.add(reason, Entry{Kind: KindLimit, Name: name, Detail: fmt.Sprint(value), number: value})
}

// Entries lists all that a policy says for one architecture, by kind and then by name.
func (p *Policy) Entries(arch string) []Entry {
	entries := entryList{p.defaultEntry()}
	if p.Isolate != nil {
		for _, name := range p.Isolate.Namespaces {
			entries.add(p.Isolate.Reason, Entry{Kind: KindNamespace, Name: name})
		}
		if p.Isolate.DropRoot {
			reason := Reason{Why: "If Quoll is started as root, this process is not.", Where: p.Isolate.Where}
			entries.add(reason, Entry{Kind: KindUser, Name: "nobody"})
		}
	}
	if p.Cgroup != nil {
		entries.addLimit(p.Cgroup.Reason, "cgroup memory_mib", p.Cgroup.MemoryMiB)
		entries.addLimit(p.Cgroup.Reason, "cgroup tasks", uint64(p.Cgroup.Tasks))
	}
	for _, limit := range p.Limits {
		entries.addLimit(limit.Reason, limit.Name, limit.Value)
	}
	for _, d := range p.Descriptors {
		detail := strings.TrimSpace(fmt.Sprint(d.Number, " ", d.Access))
		entries.add(d.Reason, Entry{Kind: KindDescriptor, Name: d.Name, Detail: detail, access: d.Access})
	}
	for _, grant := range p.Paths {
		for _, path := range grant.Paths {
			entries.add(grant.Reason, Entry{Kind: KindPath, Name: path, Detail: grant.Access, access: grant.Access})
		}
	}
	for _, connect := range p.Connects {
		entries.add(connect.Reason, Entry{Kind: KindConnect, Name: connect.To})
	}
	p.addRules(&entries, KindAllow, p.Allow, arch)
	p.addRules(&entries, KindRefuse, p.Refuse, arch)
	p.addRules(&entries, KindDeny, p.Deny, arch)
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), strings.Compare(a.Name, b.Name))
	})
	return entries
}

// defaultEntry says what becomes of a call that no rule names.
func (p *Policy) defaultEntry() Entry {
	if p.DenyList {
		const why = "Any other call is allowed, and there is no Landlock."
		return Entry{Kind: KindDefault, Name: "allow", Why: why, Where: p.File}
	}
	const why = "Any other call is journalled, and the process is killed."
	return Entry{Kind: KindDefault, Name: "kill", Why: why, Where: p.File}
}

// addRules adds an entry for each call of the rules that the architecture has.
func (p *Policy) addRules(entries *entryList, kind string, rules []Rule, arch string) {
	for _, rule := range rules {
		when, _ := p.Alternatives(rule, arch) // Parse has checked the rule.
		detail := strings.Join(rule.When, ", ")
		if rule.Errno != "" {
			detail = strings.TrimSpace(detail + " -> " + rule.Errno)
		}
		errno := uint64(errnos[rule.Errno])
		for _, call := range rule.Calls {
			if slices.Contains(CallNames(arch), call) {
				entries.add(rule.Reason, Entry{Kind: kind, Name: call, Detail: detail, number: errno, when: when})
			}
		}
	}
}

// Digest identifies what entries enforce. Reasons, order and spelling do not change it.
func Digest(entries []Entry) string {
	byArgument := func(a, b plan.Condition) int { return cmp.Compare(a.Argument, b.Argument) }
	var facts []string
	for _, entry := range entries {
		if entry.when == nil {
			facts = append(facts, fmt.Sprintf("%s %q %q", entry.Kind, entry.Name, entry.Detail))
		}
		for _, conditions := range entry.when {
			fact := fmt.Sprintf("%s %q %d", entry.Kind, entry.Name, entry.number)
			for _, c := range slices.SortedFunc(slices.Values(conditions), byArgument) {
				fact += fmt.Sprintf(" (%d %t %x %x %t)", c.Argument, c.Less, c.Mask, c.Value, c.OwnPid)
			}
			facts = append(facts, fact)
		}
	}
	slices.Sort(facts)
	text := strings.Join(slices.Compact(facts), "\n")
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text)))
}
