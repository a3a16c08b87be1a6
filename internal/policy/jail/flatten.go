package jail

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quoll/schemas/plan"
)

// newestLandlock is the newest ABI whose rights the launcher knows.
const newestLandlock = 11

// Jail flattens the policy for one architecture. In a path, $prefix stands for the directory above program's own.
func (p *Policy) Jail(arch, program string) (plan.Jail, error) {
	calls, err := p.callRules(arch)
	if err != nil {
		return plan.Jail{}, err
	}
	jail := plan.Jail{
		Policy:      p.File,
		DenyList:    p.DenyList,
		Calls:       calls,
		Paths:       p.pathRules(filepath.Dir(filepath.Dir(program))),
		LandlockABI: newestLandlock,
		Digest:      Digest(p.Entries(arch)),
	}
	if len(p.TightenedBy) > 0 {
		jail.Policy += " (as tightened at " + strings.Join(p.TightenedBy, ", ") + ")"
	}
	if p.Isolate != nil {
		jail.Namespaces = p.Isolate.Namespaces
		jail.DropRoot = p.Isolate.DropRoot
	}
	if p.Cgroup != nil {
		jail.MemoryBytes = p.Cgroup.MemoryMiB << 20
		jail.Tasks = p.Cgroup.Tasks
	}
	for _, descriptor := range p.Descriptors {
		jail.Descriptors = append(jail.Descriptors, plan.Descriptor{Name: descriptor.Name, Number: descriptor.Number})
	}
	for _, connect := range p.Connects {
		jail.Connects = append(jail.Connects, connect.To)
	}
	for _, limit := range p.Limits {
		jail.Limits = append(jail.Limits, plan.Limit{Resource: resources[limit.Name], Value: limit.Value})
	}
	return jail, nil
}

func (p *Policy) pathRules(prefix string) []plan.PathRule {
	var rules []plan.PathRule
	for _, descriptor := range p.Descriptors {
		if descriptor.Access != "" {
			rules = append(rules, plan.PathRule{Descriptor: descriptor.Name, Access: accesses[descriptor.Access]})
		}
	}
	for _, grant := range p.Paths {
		for _, path := range grant.Paths {
			path = filepath.Clean(strings.Replace(path, "$prefix", prefix, 1))
			rule := plan.PathRule{Path: path, Access: accesses[grant.Access]}
			if !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

func (p *Policy) callRules(arch string) ([]plan.CallRule, error) {
	var rules []plan.CallRule
	for _, rule := range slices.Concat(p.Allow, p.Refuse, p.Deny) {
		alternatives, err := p.Alternatives(rule, arch)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", rule.Where, err)
		}
		for _, call := range rule.Calls {
			number := slices.Index(CallNames(arch), call)
			if number < 0 {
				continue // Only another architecture has this call.
			}
			for _, when := range alternatives {
				rules = append(rules, plan.CallRule{Number: int32(number), Errno: errnos[rule.Errno], When: when})
			}
		}
	}
	return rules, nil
}
