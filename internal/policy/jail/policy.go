// Package jail reads the policy files of policies/jails, and flattens them for the launcher.
package jail

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"quoll/internal/tomlfile"
	"quoll/policies"
	"quoll/schemas/plan"
)

// version is the newest format of a policy file.
const version = 1

// A Policy is one file, with what its base grants merged in.
type Policy struct {
	File        string       `toml:"-"`
	TightenedBy []string     `toml:"-"`
	Version     int          `toml:"version"`
	Base        string       `toml:"base"`
	DenyList    bool         `toml:"deny_list"`
	Isolate     *Isolation   `toml:"isolate"`
	Cgroup      *Cgroup      `toml:"cgroup"`
	Descriptors []Descriptor `toml:"descriptor"`
	Connects    []Connect    `toml:"connect"`
	Paths       []Path       `toml:"path"`
	Allow       []Rule       `toml:"allow"`
	Refuse      []Rule       `toml:"refuse"`
	Deny        []Rule       `toml:"deny"`
	Limits      []Limit      `toml:"limit"`
}

// A Reason is the part that every table has.
type Reason struct {
	Why string `toml:"why"`

	// Where is the table's FILE:LINE.
	Where string `toml:"-"`
}

func (r *Reason) reason() *Reason { return r }

// Isolation is what a process gets where the host allows it.
type Isolation struct {
	Namespaces []string `toml:"namespaces"`
	DropRoot   bool     `toml:"drop_root"`
	Reason
}

// A Cgroup limits a process where the host allows it.
type Cgroup struct {
	MemoryMiB uint64 `toml:"memory_mib"`
	Tasks     uint32 `toml:"tasks"`
	Reason
}

// A Descriptor may be given to the process. With Access, what it refers to may be opened too.
type Descriptor struct {
	Name   string `toml:"name"`
	Number int32  `toml:"number"`
	Access string `toml:"access"`
	Reason
}

// A Connect is something to which the supervisor will connect the process.
type Connect struct {
	To string `toml:"to"`
	Reason
}

// A Path grants files and folders. Those that the host lacks are left out.
type Path struct {
	Paths  []string `toml:"paths"`
	Access string   `toml:"access"`
	Reason
}

// A Rule covers system calls whose arguments meet every condition.
type Rule struct {
	// Call is short for Calls with one name. Parse moves it there.
	Call  string   `toml:"call"`
	Calls []string `toml:"calls"`
	When  []string `toml:"when"`
	Errno string   `toml:"errno"`
	Reason
}

// A Limit is an rlimit.
type Limit struct {
	Name  string `toml:"name"`
	Value uint64 `toml:"value"`
	Reason
}

// Names lists the built-in policies that a process runs under.
var Names = []string{"supervisor", "vmmd", "qemu", "netd", "fsd", "credd", "fsd-image", "fsd-job", "cli-terminal", "git", "cloud-hypervisor", "vmmd-vhost", "qemu-vhost-user"}

// For returns the name of the policy that a role runs under.
func For(role string) string {
	if role == plan.Hypervisor {
		return "qemu"
	}
	return role
}

// Load reads the built-in policy of that name.
func Load(name string) (*Policy, error) {
	data, err := Source(name)
	if err != nil {
		return nil, err
	}
	return Parse("policies/jails/"+name+".toml", data)
}

// Source returns the text of a built-in policy.
func Source(name string) ([]byte, error) {
	data, err := policies.Jails.ReadFile("jails/" + name + ".toml")
	if err != nil {
		return nil, fmt.Errorf("there is no policy named %q; there are %s, and their base go-runtime", name, strings.Join(Names, ", "))
	}
	return data, nil
}

// Parse reads and checks a policy file. Its base, if it names one, is a built-in policy.
func Parse(name string, data []byte) (*Policy, error) {
	p := &Policy{File: name, Version: version}
	file, err := tomlfile.Decode(name, data, p)
	if err != nil {
		return nil, err
	}
	if p.Version != version {
		return nil, fmt.Errorf("%s: this release reads policies of version %d, not %d", file.Where("version", 0), version, p.Version)
	}
	if err := p.check(file); err != nil {
		return nil, err
	}
	if err := p.inherit(); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Where("base", 0), err)
	}
	return p, p.checkOverlaps()
}

func (p *Policy) inherit() error {
	if p.Base == "" {
		return nil
	}
	base, err := Load(p.Base)
	if err != nil {
		return err
	}
	if base.DenyList || p.DenyList {
		return fmt.Errorf("%q cannot be this policy's base", p.Base)
	}
	for _, d := range p.Descriptors {
		if slices.ContainsFunc(base.Descriptors, func(o Descriptor) bool { return o.Name == d.Name || o.Number == d.Number }) {
			return fmt.Errorf("%q has the name or the number of the descriptor at %s", p.Base, d.Where)
		}
	}
	// What a base refuses outright is only a call that it can do without.
	for _, refused := range base.Refuse {
		refused.Calls = slices.DeleteFunc(refused.Calls, func(call string) bool {
			return len(refused.When) == 0 && slices.ContainsFunc(p.Allow, func(own Rule) bool { return slices.Contains(own.Calls, call) })
		})
		p.Refuse = append(p.Refuse, refused)
	}
	p.Isolate, p.Cgroup, p.Allow = cmp.Or(p.Isolate, base.Isolate), cmp.Or(p.Cgroup, base.Cgroup), append(p.Allow, base.Allow...)
	p.Descriptors, p.Connects, p.Paths = append(base.Descriptors, p.Descriptors...), append(base.Connects, p.Connects...), append(base.Paths, p.Paths...)
	for _, limit := range base.Limits {
		if !slices.ContainsFunc(p.Limits, func(own Limit) bool { return own.Name == limit.Name }) {
			p.Limits = append(p.Limits, limit)
		}
	}
	return nil
}

// checkOverlaps leaves no call that is both allowed and refused, so that the order of rules never matters.
func (p *Policy) checkOverlaps() error {
	for _, refused := range p.Refuse {
		for _, allowed := range p.Allow {
			shared := slices.IndexFunc(refused.Calls, func(call string) bool { return slices.Contains(allowed.Calls, call) })
			if shared >= 0 && p.overlap(refused, allowed) {
				return fmt.Errorf("%s: this refuses calls to %s that %s allows; give them conditions that exclude each other",
					refused.Where, refused.Calls[shared], allowed.Where)
			}
		}
	}
	return nil
}

func (p *Policy) check(file tomlfile.File) error {
	rule := func(table string) func(*Rule) error {
		return func(r *Rule) error { return p.checkRule(table, r) }
	}
	return errors.Join(
		checkOne(file, "isolate", 0, p.Isolate, checkIsolation),
		checkOne(file, "cgroup", 0, p.Cgroup, func(c *Cgroup) error {
			if c.MemoryMiB == 0 || c.MemoryMiB > 1<<24 || c.Tasks == 0 {
				return errors.New("a cgroup needs both memory_mib and tasks")
			}
			return nil
		}),
		checkEach(file, "descriptor", p.Descriptors, p.checkDescriptor),
		checkEach(file, "connect", p.Connects, func(c *Connect) error {
			return oneOf("connect target", c.To, []string{"floor", "agent", "files", "vhost", "saving", "nobody"})
		}),
		checkEach(file, "path", p.Paths, checkPath),
		checkEach(file, "allow", p.Allow, rule("allow")),
		checkEach(file, "refuse", p.Refuse, rule("refuse")),
		checkEach(file, "deny", p.Deny, rule("deny")),
		checkEach(file, "limit", p.Limits, func(l *Limit) error { return oneOf("limit", l.Name, keys(resources)) }),
	)
}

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

// checkOne passes over a table that is absent.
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

func (p *Policy) checkDescriptor(d *Descriptor) error {
	first := slices.IndexFunc(p.Descriptors, func(o Descriptor) bool { return o.Name == d.Name || o.Number == d.Number })
	if d.Name == "" || d.Number < 3 && d.Number != 1 || &p.Descriptors[first] != d {
		return errors.New("a descriptor needs a name and a number from 3 up, both its own; 1 takes the place of its stdout")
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
		r.Calls, r.Call = append(r.Calls, r.Call), ""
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
		if !p.DenyList && slices.Contains([]string{"connect", "execve", "execveat"}, call) {
			return fmt.Errorf("%s always goes to the supervisor, so no rule can name it", call)
		}
	}
	_, err := p.Alternatives(*r, Architectures[0])
	return err
}

var accesses = map[string]plan.Access{
	"read": plan.Access_read, "load": plan.Access_load, "write": plan.Access_write, "device": plan.Access_device,
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func oneOf(what, value string, known []string) error {
	if slices.Contains(known, value) {
		return nil
	}
	return fmt.Errorf("unknown %s %q: use one of %s", what, value, strings.Join(known, ", "))
}
