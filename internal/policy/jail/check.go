package jail

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"quoll/internal/tomlfile"
)

// maxCgroupMiB keeps a limit in bytes far from overflowing.
const maxCgroupMiB = 1 << 24

var (
	namespaces     = []string{"user", "mount", "pid", "ipc", "net"}
	connectTargets = []string{"floor", "agent", "files", "vhost", "saving", "nobody"}

	// supervisedCalls always go to the supervisor from a jail that is an allow-list.
	supervisedCalls = []string{"connect", "execve", "execveat"}
)

// checkOverlaps leaves no call that is both allowed and refused, so that the order of rules never matters.
func (p *Policy) checkOverlaps() error {
	for _, refused := range p.Refuse {
		for _, allowed := range p.Allow {
			for _, call := range refused.Calls {
				if slices.Contains(allowed.Calls, call) && p.overlap(refused, allowed) {
					return fmt.Errorf("%s: this refuses calls to %s that %s allows; "+
						"give them conditions that exclude each other", refused.Where, call, allowed.Where)
				}
			}
		}
	}
	return nil
}

// check reports every mistake in the policy's own tables, and notes where each table is.
func (p *Policy) check(file tomlfile.File) error {
	rule := func(table string) func(*Rule) error {
		return func(r *Rule) error { return p.checkRule(table, r) }
	}
	return errors.Join(
		checkOne(file, "isolate", 0, p.Isolate, checkIsolation),
		checkOne(file, "cgroup", 0, p.Cgroup, checkCgroup),
		checkEach(file, "descriptor", p.Descriptors, p.checkDescriptor),
		checkEach(file, "connect", p.Connects, checkConnect),
		checkEach(file, "path", p.Paths, checkPath),
		checkEach(file, "allow", p.Allow, rule("allow")),
		checkEach(file, "refuse", p.Refuse, rule("refuse")),
		checkEach(file, "deny", p.Deny, rule("deny")),
		checkEach(file, "limit", p.Limits, checkLimit),
	)
}

// A table is a pointer to a struct that embeds a Reason.
type table[T any] interface {
	*T
	reason() *Reason
}

func checkEach[T any, P table[T]](file tomlfile.File, key string, tables []T, check func(P) error) error {
	var errs []error
	for i := range tables {
		errs = append(errs, checkOne(file, key, i, P(&tables[i]), check))
	}
	return errors.Join(errs...)
}

// checkOne checks a table and its reason, and puts the table's place before any error. It skips one that is absent.
func checkOne[T any, P table[T]](file tomlfile.File, key string, index int, t P, check func(P) error) error {
	if t == nil {
		return nil
	}
	t.reason().Where = file.Where(key, index)
	err := check(t)
	if err == nil && strings.TrimSpace(t.reason().Why) == "" {
		err = fmt.Errorf("this %s has no reason: add why = \"...\"", key)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t.reason().Where, err)
	}
	return nil
}

func checkIsolation(i *Isolation) error {
	for _, name := range i.Namespaces {
		if err := oneOf("namespace", name, namespaces); err != nil {
			return err
		}
	}
	return nil
}

func checkCgroup(c *Cgroup) error {
	if c.MemoryMiB == 0 || c.MemoryMiB > maxCgroupMiB || c.Tasks == 0 {
		return errors.New("a cgroup needs both memory_mib and tasks")
	}
	return nil
}

func checkConnect(c *Connect) error { return oneOf("connect target", c.To, connectTargets) }
func checkLimit(l *Limit) error     { return oneOf("limit", l.Name, keys(resources)) }

func (p *Policy) checkDescriptor(d *Descriptor) error {
	first := slices.IndexFunc(p.Descriptors, d.collidesWith)
	isUnique := &p.Descriptors[first] == d
	hasValidNumber := d.Number >= 3 || d.Number == 1
	if d.Name == "" || !hasValidNumber || !isUnique {
		return errors.New("a descriptor needs a name and a number from 3 up, both its own; " +
			"1 takes the place of its stdout")
	}
	if d.Access == "" {
		return nil
	}
	return oneOf("access", d.Access, keys(accesses))
}

func checkPath(p *Path) error {
	for _, name := range p.Paths {
		if rest := strings.TrimPrefix(name, "$prefix"); !path.IsAbs(rest) || path.Clean(rest) != rest {
			return fmt.Errorf("%q is not a plain absolute path", name)
		}
	}
	return oneOf("access", p.Access, keys(accesses))
}

func (p *Policy) checkRule(table string, r *Rule) error {
	if r.Call != "" {
		r.Calls = append(r.Calls, r.Call)
		r.Call = ""
	}
	switch {
	case (table == "deny") != p.DenyList:
		return errors.New("a policy with deny_list = true has only [[deny]] rules, and no other policy has any")
	case len(r.Calls) == 0:
		return errors.New("this rule names no call")
	case table == "refuse":
		if err := oneOf("errno", r.Errno, keys(errnos)); err != nil {
			return err
		}
	case r.Errno != "":
		return errors.New("only a [[refuse]] rule has an errno")
	}
	for _, call := range r.Calls {
		if !knownCall(call) {
			return fmt.Errorf("unknown call %q", call)
		}
		if !p.DenyList && slices.Contains(supervisedCalls, call) {
			return fmt.Errorf("%s always goes to the supervisor, so no rule can name it", call)
		}
	}
	_, err := p.Alternatives(*r, Architectures[0])
	return err
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func oneOf(what, value string, known []string) error {
	if slices.Contains(known, value) {
		return nil
	}
	return fmt.Errorf("unknown %s %q: use one of %s", what, value, strings.Join(known, ", "))
}
