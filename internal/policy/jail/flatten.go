package jail

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quoll/schemas/plan"
)

const (
	// newestLandlock is the newest ABI whose rights the launcher knows.
	newestLandlock = 11

	// maxAlternatives keeps one rule from outgrowing a seccomp filter.
	maxAlternatives = 256
)

// Jail flattens the policy for one architecture. $prefix stands for the folder above program's own.
func (p *Policy) Jail(arch, program string) (plan.Jail, error) {
	jail := plan.Jail{Policy: p.File, DenyList: p.DenyList, LandlockABI: newestLandlock, Digest: Digest(p.Entries(arch))}
	if len(p.TightenedBy) > 0 {
		jail.Policy += " (as tightened at " + strings.Join(p.TightenedBy, ", ") + ")"
	}
	if p.Isolate != nil {
		jail.Namespaces, jail.DropRoot = p.Isolate.Namespaces, p.Isolate.DropRoot
	}
	if p.Cgroup != nil {
		jail.MemoryBytes, jail.Tasks = p.Cgroup.MemoryMiB<<20, p.Cgroup.Tasks
	}
	for _, d := range p.Descriptors {
		jail.Descriptors = append(jail.Descriptors, plan.Descriptor{Name: d.Name, Number: d.Number})
		if d.Access != "" {
			jail.Paths = append(jail.Paths, plan.PathRule{Descriptor: d.Name, Access: accesses[d.Access]})
		}
	}
	for _, c := range p.Connects {
		jail.Connects = append(jail.Connects, c.To)
	}
	for _, grant := range p.Paths {
		for _, name := range grant.Paths {
			name = filepath.Clean(strings.Replace(name, "$prefix", filepath.Dir(filepath.Dir(program)), 1))
			if rule := (plan.PathRule{Path: name, Access: accesses[grant.Access]}); !slices.Contains(jail.Paths, rule) {
				jail.Paths = append(jail.Paths, rule)
			}
		}
	}
	for _, l := range p.Limits {
		jail.Limits = append(jail.Limits, plan.Limit{Resource: resources[l.Name], Value: l.Value})
	}
	for _, rule := range slices.Concat(p.Allow, p.Refuse, p.Deny) {
		alternatives, err := p.Alternatives(rule, arch)
		if err != nil {
			return plan.Jail{}, fmt.Errorf("%s: %w", rule.Where, err)
		}
		for _, call := range rule.Calls {
			number := slices.Index(CallNames(arch), call)
			if number < 0 {
				continue // Another architecture's call.
			}
			for _, when := range alternatives {
				jail.Calls = append(jail.Calls, plan.CallRule{Number: int32(number), Errno: errnos[rule.Errno], When: when})
			}
		}
	}
	return jail, nil
}

// There is no "!=": the kernel reads half of an int's register, so setting the other half would pass it.
var conditionSyntax = regexp.MustCompile(`^arg([0-5])(?: & (\S+))? (==|<) (\S+(?: or \S+)*)$`)

// Alternatives multiplies out a rule's "or"s. A call matches if it meets all of any one list.
func (p *Policy) Alternatives(rule Rule, arch string) ([][]plan.Condition, error) {
	alternatives := [][]plan.Condition{nil}
	for _, text := range rule.When {
		choices, err := p.condition(text, arch)
		if err != nil {
			return nil, fmt.Errorf("in %q: %w", text, err)
		}
		if slices.ContainsFunc(alternatives[0], func(c plan.Condition) bool { return c.Argument == choices[0].Argument }) {
			return nil, fmt.Errorf("in %q: a rule can test each argument once", text)
		}
		if len(alternatives)*len(choices) > maxAlternatives {
			return nil, fmt.Errorf("this rule has over %d combinations: split it", maxAlternatives)
		}
		var product [][]plan.Condition
		for _, earlier := range alternatives {
			for _, choice := range choices {
				product = append(product, append(slices.Clone(earlier), choice))
			}
		}
		alternatives = product
	}
	return alternatives, nil
}

func (p *Policy) condition(text, arch string) ([]plan.Condition, error) {
	match := conditionSyntax.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if match == nil || match[2] != "" && match[3] == "<" {
		return nil, errors.New(`write "argN == A or B", "argN & MASK == A" or "argN < A"`)
	}
	c := plan.Condition{Argument: match[1][0] - '0', Less: match[3] == "<", Mask: math.MaxUint64}
	var err error
	if match[2] != "" {
		if c.Mask, err = p.value(match[2], arch); err != nil {
			return nil, err
		}
	}
	var choices []plan.Condition
	for choice := range strings.SplitSeq(match[4], " or ") {
		if c.Value, c.OwnPid = 0, choice == "$pid"; !c.OwnPid {
			if c.Value, err = p.value(choice, arch); err != nil {
				return nil, err
			}
		}
		if c.Value&^c.Mask != 0 {
			return nil, fmt.Errorf("%s has bits outside the mask, so it can never match", choice)
		}
		choices = append(choices, c)
	}
	return choices, nil
}

// value reads numbers, constants and $descriptors joined by "|".
func (p *Policy) value(text, arch string) (uint64, error) {
	var sum uint64
	for term := range strings.SplitSeq(text, "|") {
		if value, ok := constant(term, arch); ok {
			sum |= value
		} else if i := slices.IndexFunc(p.Descriptors, func(d Descriptor) bool { return "$"+d.Name == term }); i >= 0 {
			sum |= uint64(p.Descriptors[i].Number)
		} else if value, err := strconv.ParseUint(term, 0, 64); err == nil {
			sum |= value
		} else {
			return 0, fmt.Errorf("unknown name %q", term)
		}
	}
	return sum, nil
}
