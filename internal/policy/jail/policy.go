// Package jail reads the policy files of policies/jails, and flattens them for the launcher.
//
// The built-in policies are trusted. Any other file is checked like all input, and a tightening can only take away.
package jail

import (
	"cmp"
	"fmt"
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
	// File names the file, for messages.
	File string `toml:"-"`

	// TightenedBy has the FILE:LINE of each tightening that has been applied.
	TightenedBy []string `toml:"-"`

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

// A Reason is the part that every table of a policy has: why it is there, and where.
type Reason struct {
	Why string `toml:"why"`

	// Where is the table's FILE:LINE.
	Where string `toml:"-"`
}

func (r *Reason) reason() *Reason { return r }

// Isolation is the namespaces and the user that a process gets, where the host allows them.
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

func (d Descriptor) collidesWith(other Descriptor) bool {
	return d.Name == other.Name || d.Number == other.Number
}

// A Connect is something to which the supervisor will connect the process.
type Connect struct {
	To string `toml:"to"`
	Reason
}

// A Path grants access to files and directories. Those that the host lacks are left out.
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

// Names lists the built-in policies that a process runs under. Only the first is a deny-list.
var Names = []string{
	"supervisor", "vmmd", "qemu", "netd", "fsd", "credd", "fsd-image", "fsd-job", "cli-terminal", "git",
	"cloud-hypervisor", "vmmd-vhost", "qemu-vhost-user",
}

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
		known := strings.Join(Names, ", ")
		return nil, fmt.Errorf("there is no policy named %q; there are %s, and their base go-runtime", name, known)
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
		where := file.Where("version", 0)
		return nil, fmt.Errorf("%s: this release reads policies of version %d, not %d", where, version, p.Version)
	}
	if err := p.check(file); err != nil {
		return nil, err
	}
	if err := p.inherit(); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Where("base", 0), err)
	}
	return p, p.checkOverlaps()
}

// inherit merges in the policy's base, if it names one. Where only one of two tables can hold, the policy's own wins.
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
		if slices.ContainsFunc(base.Descriptors, d.collidesWith) {
			return fmt.Errorf("%q has the name or the number of the descriptor at %s", p.Base, d.Where)
		}
	}
	p.Isolate = cmp.Or(p.Isolate, base.Isolate)
	p.Cgroup = cmp.Or(p.Cgroup, base.Cgroup)
	p.Descriptors = append(base.Descriptors, p.Descriptors...)
	p.Connects = append(base.Connects, p.Connects...)
	p.Paths = append(base.Paths, p.Paths...)
	for _, refused := range base.Refuse {
		// A base that refuses a call outright says only that it can do without, so this policy may allow the call.
		if len(refused.When) == 0 {
			refused.Calls = slices.DeleteFunc(refused.Calls, p.hasAllowRule)
		}
		p.Refuse = append(p.Refuse, refused)
	}
	p.Allow = append(p.Allow, base.Allow...)
	for _, limit := range base.Limits {
		if p.limit(limit.Name) == nil {
			p.Limits = append(p.Limits, limit)
		}
	}
	return nil
}

func (p *Policy) hasAllowRule(call string) bool {
	return slices.ContainsFunc(p.Allow, func(rule Rule) bool { return slices.Contains(rule.Calls, call) })
}

// limit returns the rlimit of that name, or nil.
func (p *Policy) limit(name string) *Limit {
	for i := range p.Limits {
		if p.Limits[i].Name == name {
			return &p.Limits[i]
		}
	}
	return nil
}
