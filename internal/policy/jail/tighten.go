package jail

import (
	"errors"
	"fmt"
	"slices"

	"quoll/internal/tomlfile"
)

// A Tightening takes things away from a built-in policy. It cannot add any.
type Tightening struct {
	Policy string `toml:"policy"`

	// Calls lose their rules, so they kill the process, or with Errno they fail.
	Calls []string `toml:"calls"`
	Errno string   `toml:"errno"`

	Paths   []string `toml:"paths"`
	Connect []string `toml:"connect"`

	// These lower a limit, if they are set.
	NoFile    uint64 `toml:"nofile"`
	MemoryMiB uint64 `toml:"memory_mib"`
	Tasks     uint32 `toml:"tasks"`
	Reason
}

// CheckTightenings checks a file's [[tighten]] tables against the policies that they name.
func CheckTightenings(file tomlfile.File, tightenings []Tightening) error {
	return checkEach(file, "tighten", tightenings, checkTightening)
}

func checkTightening(t *Tightening) error {
	if err := oneOf("policy", t.Policy, Names); err != nil {
		return err
	}
	p, err := Load(t.Policy)
	if err != nil {
		return err
	}
	for _, path := range t.Paths {
		if !slices.ContainsFunc(p.Paths, func(grant Path) bool { return slices.Contains(grant.Paths, path) }) {
			return fmt.Errorf("%s does not grant %q; see `quoll policy show %[1]s`", t.Policy, path)
		}
	}
	for _, to := range t.Connect {
		if !slices.ContainsFunc(p.Connects, func(connect Connect) bool { return connect.To == to }) {
			return fmt.Errorf("%s does not connect to %q; see `quoll policy show %[1]s`", t.Policy, to)
		}
	}
	if p.DenyList && (t.Errno != "" || t.MemoryMiB != 0 || t.Tasks != 0) {
		return errors.New("the supervisor has no cgroup, and a call that it is denied always fails with ENOSYS")
	}
	if len(t.Calls) == 0 && t.Errno == "" {
		return nil
	}
	return p.checkRule(t.ruleKind(p), &Rule{Calls: t.Calls, Errno: t.Errno})
}

// ruleKind returns the kind of rule that the tightening's calls get. KindAllow means that they only lose theirs.
func (t Tightening) ruleKind(p *Policy) string {
	switch {
	case p.DenyList:
		return KindDeny
	case t.Errno != "":
		return KindRefuse
	default:
		return KindAllow
	}
}

// Tighten applies a tightening that has been checked.
func (p *Policy) Tighten(t Tightening) {
	p.tightenCalls(t)
	p.tightenLimits(t)
	for i := range p.Paths {
		p.Paths[i].Paths = without(p.Paths[i].Paths, t.Paths)
	}
	p.Connects = slices.DeleteFunc(p.Connects, func(c Connect) bool { return slices.Contains(t.Connect, c.To) })
	if !slices.Contains(p.TightenedBy, t.Where) {
		p.TightenedBy = append(p.TightenedBy, t.Where)
	}
}

func (p *Policy) tightenCalls(t Tightening) {
	for _, rules := range [][]Rule{p.Allow, p.Refuse, p.Deny} {
		for i := range rules {
			rules[i].Calls = without(rules[i].Calls, t.Calls)
		}
	}
	rule := Rule{Calls: t.Calls, Errno: t.Errno, Reason: t.Reason}
	switch t.ruleKind(p) {
	case KindDeny:
		p.Deny = append(p.Deny, rule)
	case KindRefuse:
		p.Refuse = append(p.Refuse, rule)
	}
}

func (p *Policy) tightenLimits(t Tightening) {
	if t.NoFile != 0 {
		lowered := Limit{Name: "nofile", Value: t.NoFile, Reason: t.Reason}
		if current := p.limit(lowered.Name); current == nil {
			p.Limits = append(p.Limits, lowered)
		} else if lowered.Value < current.Value {
			*current = lowered
		}
	}
	if t.MemoryMiB != 0 && t.MemoryMiB < p.Cgroup.MemoryMiB {
		p.Cgroup.MemoryMiB = t.MemoryMiB
		p.Cgroup.Reason = t.Reason
	}
	if t.Tasks != 0 && t.Tasks < p.Cgroup.Tasks {
		p.Cgroup.Tasks = t.Tasks
		p.Cgroup.Reason = t.Reason
	}
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(list, func(item string) bool { return slices.Contains(unwanted, item) })
}
