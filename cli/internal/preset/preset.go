// Package preset turns @NAME into grants. It reads the user's and the system's settings, and nothing
// in a project, since a guest may have written that.
package preset

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/registries"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

// version is the format version of a file of presets.
const version = 1

// Expander turns presets into grants. It knows where to read the user's presets and settings, and which image to ask.
type Expander struct {
	registries.Host

	// File is the user's own presets. It need not exist.
	File string

	// Image is that of the VM which is to get the grants.
	// With none, the presets of package managers stay unexpanded.
	Image Image

	// LookUp is the system's resolver. It may be left unset.
	LookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Result is what a preset stands for.
type Result struct {
	// Grants and Pins are in the syntax of --allow and --resolve.
	Grants, Pins []string

	// Tools are the package managers that it covers.
	Tools        []string
	Mirrors      []config.Mirror
	StorageRules []config.Rule

	Warnings []string
}

// String describes the result for the user.
func (r Result) String() string {
	text := strings.Join(r.Grants, " ")
	if len(r.Pins) > 0 {
		text += ", pinned to private addresses: " + strings.Join(r.Pins, " ")
	}
	for _, rule := range r.StorageRules {
		text += ", with downloads from " + strings.TrimSuffix(rule.Origin, ":443") + strings.Join(rule.Paths, " ")
	}
	var keyed []string
	for _, mirror := range r.Mirrors {
		if mirror.Auth != "" {
			keyed = config.Union(keyed, mirror.Grant)
		}
	}
	if len(keyed) > 0 {
		text += ", with your token for downloads from " + strings.Join(keyed, " ")
	}
	return text
}

// Add adds what another preset stands for.
func (r *Result) Add(other Result) {
	r.Grants = config.Union(r.Grants, other.Grants...)
	r.Pins = config.Union(r.Pins, other.Pins...)
	r.Warnings = config.Union(r.Warnings, other.Warnings...)
	r.Mirrors, r.StorageRules = other.replaceIn(r.Mirrors, r.StorageRules)
	r.Tools = config.Union(r.Tools, other.Tools...)
}

// GrantTo adds the result to a VM's settings. Its mirrors replace those that the same tools had.
func (r Result) GrantTo(s *config.Spec) {
	s.Allow = config.Union(s.Allow, r.Grants...)
	s.Resolve = config.Union(s.Resolve, r.Pins...)
	s.Mirrors, s.StorageRules = r.replaceIn(s.Mirrors, s.StorageRules)
}

// replaceIn returns the mirrors and rules with the result's own in the place of those for its tools.
func (r Result) replaceIn(mirrors []config.Mirror, rules []config.Rule) ([]config.Mirror, []config.Rule) {
	mirrors = slices.DeleteFunc(slices.Clone(mirrors), func(m config.Mirror) bool {
		return slices.Contains(r.Tools, m.Tool)
	})
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule config.Rule) bool {
		return Is(rule.Name) && slices.Contains(r.Tools, rule.Name[1:])
	})
	return append(mirrors, r.Mirrors...), append(rules, r.StorageRules...)
}

// definition is one [preset.NAME] table.
type definition struct {
	Why   string   `toml:"why"`
	Allow []string `toml:"allow"`

	// where is its file and line, for messages.
	where string
}

// Is reports whether a grant, as it was typed, names a preset.
func Is(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "@") }

// Expand returns what @NAME stands for now.
func (m Expander) Expand(ctx context.Context, text string) (Result, error) {
	defined, err := parse("presets.toml", policies.Presets)
	if err != nil {
		return Result{}, err
	}
	data, err := m.Read(m.File)
	if err != nil {
		return Result{}, err
	}
	own, err := parse(m.File, data)
	if err != nil {
		return Result{}, err
	}
	maps.Copy(defined, own)
	e := expansion{expander: m, defined: defined}
	err = e.expand(ctx, text, nil)
	return e.result, err
}

func parse(name string, data []byte) (map[string]definition, error) {
	document := struct {
		Version int                   `toml:"version"`
		Presets map[string]definition `toml:"preset"`
	}{Version: version}
	file, err := tomlfile.Decode(name, data, &document)
	if err != nil {
		return nil, hint.Wrap(err, "a preset is a table [preset.NAME] with a list allow")
	}
	if err := file.CheckVersion(document.Version, version); err != nil {
		return nil, err
	}
	defined := map[string]definition{}
	for name, d := range document.Presets {
		d.where = file.Where("preset."+name+".allow", 0)
		defined[strings.ToLower(strings.TrimPrefix(name, "@"))] = d
	}
	return defined, nil
}

// expansion is the state of one call of Expand.
type expansion struct {
	expander Expander
	defined  map[string]definition
	result   Result
}

// expand adds a preset to the result. parents are the presets that have led to it.
// A definition takes the place of a package manager with the same name.
func (e *expansion) expand(ctx context.Context, text string, parents []string) error {
	name := strings.ToLower(strings.TrimSpace(text)[1:])
	if d, isDefined := e.defined[name]; isDefined {
		return e.expandDefinition(ctx, name, d, parents)
	}
	if !slices.Contains(registries.Tools(), name) {
		known := config.Union(slices.Collect(maps.Keys(e.defined)), registries.Tools()...)
		slices.Sort(known)
		err := fmt.Errorf("there is no preset @%s", name)
		return hint.Wrapf(err, "use @%s, or define it in %s", strings.Join(known, ", @"), e.expander.File)
	}
	if e.expander.Image == nil {
		e.result.Grants = config.Union(e.result.Grants, "@"+name)
		return nil
	}
	result, err := e.expander.expandManager(ctx, name)
	if err != nil {
		return fmt.Errorf("@%s: %w", name, err)
	}
	e.result.Add(result)
	return nil
}

func (e *expansion) expandDefinition(ctx context.Context, name string, d definition, parents []string) error {
	if slices.Contains(parents, name) {
		return fmt.Errorf("%s: @%s includes itself", d.where, name)
	}
	if len(d.Allow) == 0 {
		return fmt.Errorf("%s: @%s allows nothing; give it a list allow", d.where, name)
	}
	for _, text := range d.Allow {
		if Is(text) {
			if err := e.expand(ctx, text, append(parents, name)); err != nil {
				return err
			}
			continue
		}
		g, err := grant.Parse(text)
		if err != nil {
			return fmt.Errorf("%s: %w", d.where, err)
		}
		e.result.Grants = config.Union(e.result.Grants, g.String())
	}
	return nil
}
