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
	return checkEach(file, "tighten", tightenings, func(t *Tightening) error {
		if err := oneOf("policy", t.Policy, Names); err != nil {
			return err
		}
		p, err := Load(t.Policy)
		if err != nil {
			return err
		}
		for _, path := range t.Paths {
			if !slices.ContainsFunc(p.Paths, func(g Path) bool { return slices.Contains(g.Paths, path) }) {
				return fmt.Errorf("%s does not grant %q; see `quoll policy show %[1]s`", t.Policy, path)
			}
		}
		for _, to := range t.Connect {
			if !slices.ContainsFunc(p.Connects, func(c Connect) bool { return c.To == to }) {
				return fmt.Errorf("%s does not connect to %q; see `quoll policy show %[1]s`", t.Policy, to)
			}
		}
		if p.DenyList && (t.Errno != "" || t.MemoryMiB != 0 || t.Tasks != 0) {
			return errors.New("the supervisor has no cgroup, and a call that it is denied always fails with ENOSYS")
		}
		if len(t.Calls) == 0 && t.Errno == "" {
			return nil
		}
		return p.checkRule(t.table(p), &Rule{Calls: t.Calls, Errno: t.Errno})
	})
}

func (t Tightening) table(p *Policy) string {
	if p.DenyList {
		return KindDeny
	} else if t.Errno != "" {
		return KindRefuse
	}
	return KindAllow
}

// Tighten applies a tightening that has been checked.
func (p *Policy) Tighten(t Tightening) {
	for _, rules := range [][]Rule{p.Allow, p.Refuse, p.Deny} {
		for i := range rules {
			rules[i].Calls = without(rules[i].Calls, t.Calls)
		}
	}
	switch rule := (Rule{Calls: t.Calls, Errno: t.Errno, Reason: t.Reason}); t.table(p) {
	case KindDeny:
		p.Deny = append(p.Deny, rule)
	case KindRefuse:
		p.Refuse = append(p.Refuse, rule)
	}
	for i := range p.Paths {
		p.Paths[i].Paths = without(p.Paths[i].Paths, t.Paths)
	}
	p.Connects = slices.DeleteFunc(p.Connects, func(c Connect) bool { return slices.Contains(t.Connect, c.To) })

	if i := slices.IndexFunc(p.Limits, func(l Limit) bool { return l.Name == "nofile" }); t.NoFile != 0 && i < 0 {
		p.Limits = append(p.Limits, Limit{"nofile", t.NoFile, t.Reason})
	} else if t.NoFile != 0 && t.NoFile < p.Limits[i].Value {
		p.Limits[i].Value, p.Limits[i].Reason = t.NoFile, t.Reason
	}
	if t.MemoryMiB != 0 && t.MemoryMiB < p.Cgroup.MemoryMiB {
		p.Cgroup.MemoryMiB, p.Cgroup.Reason = t.MemoryMiB, t.Reason
	}
	if t.Tasks != 0 && t.Tasks < p.Cgroup.Tasks {
		p.Cgroup.Tasks, p.Cgroup.Reason = t.Tasks, t.Reason
	}
	if !slices.Contains(p.TightenedBy, t.Where) {
		p.TightenedBy = append(p.TightenedBy, t.Where)
	}
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(list, func(item string) bool { return slices.Contains(unwanted, item) })
}
