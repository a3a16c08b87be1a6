// Package preset turns @NAME into grants. It reads the user's and the system's settings, and nothing
// in a project, since a guest may have written that.
package preset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/spec"
	"quoll/internal/readfile"
	"quoll/policies"
	"quoll/policies/address"
	"quoll/policies/grant"
	"quoll/policies/tomlfile"
)

const (
	version = 1

	// lookUpTimeout bounds the check of whether a mirror is on a private network.
	lookUpTimeout = 3 * time.Second
)

// A Machine is where presets are read from.
type Machine struct {
	// File is the user's own presets. It need not exist.
	File string

	// State is Quoll's own folder, which is never shared, wherever it lies.
	State string

	// Projects are folders in which nothing is read or run.
	Projects hosttool.Projects

	// Root is where the system's files are, and LookUp its resolver. Both may be left unset.
	Root   string
	LookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// A Result is what a preset stands for, in the syntax of --allow and --resolve.
type Result struct{ Grants, Pins []string }

func (r Result) String() string {
	text := strings.Join(r.Grants, " ")
	if len(r.Pins) > 0 {
		text += ", pinned to private addresses: " + strings.Join(r.Pins, " ")
	}
	return text
}

type definition struct {
	Why   string   `toml:"why"`
	Allow []string `toml:"allow"`

	where string
}

// Is reports whether a grant, as it was typed, names a preset.
func Is(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "@") }

// Expand returns what @NAME stands for now.
func (m Machine) Expand(text string) (Result, error) {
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
	var result Result
	return result, m.expand(&result, defined, text, nil)
}

func parse(name string, data []byte) (map[string]definition, error) {
	document := struct {
		Version int                   `toml:"version"`
		Presets map[string]definition `toml:"preset"`
	}{Version: version}
	file, err := tomlfile.Decode(name, data, &document)
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: a preset is a table [preset.NAME] with a list allow", err)
	} else if err := file.CheckVersion(document.Version, version); err != nil {
		return nil, err
	}
	defined := map[string]definition{}
	for name, d := range document.Presets {
		d.where = file.Where("preset."+name+".allow", 0)
		defined[strings.ToLower(strings.TrimPrefix(name, "@"))] = d
	}
	return defined, nil
}

func (m Machine) expand(into *Result, defined map[string]definition, text string, within []string) error {
	name := strings.ToLower(strings.TrimSpace(text)[1:])
	d, isDefined := defined[name]
	switch find := managers[name]; {
	case slices.Contains(within, name):
		return fmt.Errorf("%s: @%s includes itself", d.where, name)
	case !isDefined && find != nil:
		return m.addRegistries(into, name, find)
	case !isDefined:
		known := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(defined)), maps.Keys(managers)))))
		return fmt.Errorf("there is no preset @%s\nhint: use @%s, or define it in %s", name, strings.Join(known, ", @"), m.File)
	case len(d.Allow) == 0:
		return fmt.Errorf("%s: @%s allows nothing; give it a list allow", d.where, name)
	}
	for _, text := range d.Allow {
		if Is(text) {
			if err := m.expand(into, defined, text, append(within, name)); err != nil {
				return err
			}
		} else if g, err := grant.Parse(text); err != nil {
			return fmt.Errorf("%s: %w", d.where, err)
		} else {
			into.Grants = spec.Union(into.Grants, g.String())
		}
	}
	return nil
}

// addRegistries keeps each URL's host and port alone, and never repeats the rest, which may hold a password.
func (m Machine) addRegistries(into *Result, name string, find func(Machine) ([]string, error)) error {
	urls, err := find(m)
	if err != nil {
		return fmt.Errorf("@%s: %w", name, err)
	}
	var origins []string
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" {
			continue // A folder, or a word such as "direct".
		}
		if onLoopback(u) {
			u.Host = strings.TrimSuffix("host:"+u.Port(), ":")
		}
		g, err := grant.Parse(u.Scheme + "://" + u.Host)
		if err != nil || !g.Single() {
			return fmt.Errorf("@%s: its settings name %q, which cannot be granted", name, u.Host)
		}
		origins = spec.Union(origins, g.String())
	}
	if len(origins) == 0 {
		return fmt.Errorf("@%s found no registry in your settings or this system's\nhint: set that tool up on this machine and use it once, "+
			"name the hosts with --allow, or define @%[1]s in %s", name, m.File)
	}
	into.Grants = spec.Union(into.Grants, origins...)
	ctx, cancel := context.WithTimeout(context.Background(), lookUpTimeout)
	defer cancel()
	for _, origin := range origins {
		into.Pins = spec.Union(into.Pins, m.privatePins(ctx, origin)...)
	}
	return nil
}

func onLoopback(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback() || u.Hostname() == "localhost"
}

// NPMRegistry returns the URL at which a guest with @npm finds the user's registry, with no password in it, or "".
func (m Machine) NPMRegistry() string {
	urls, _ := m.npm() // Expand says why not.
	if len(urls) == 0 {
		return ""
	}
	u, err := url.Parse(urls[0])
	if err != nil {
		return ""
	} else if onLoopback(u) {
		u.Host = strings.TrimSuffix(grant.HostName+":"+u.Port(), ":")
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// privatePins makes a company's mirror reachable, since a name alone never leads to a private address.
func (m Machine) privatePins(ctx context.Context, origin string) (pins []string) {
	host, _, _ := net.SplitHostPort(origin)
	if _, err := netip.ParseAddr(host); err == nil || host == "host" {
		return nil
	}
	if m.LookUp == nil {
		m.LookUp = net.DefaultResolver.LookupNetIP
	}
	addrs, _ := m.LookUp(ctx, "ip", host) // Behind a proxy, it may have none.
	if slices.ContainsFunc(addrs, address.Public) {
		return nil
	}
	for _, addr := range addrs {
		if pin, err := grant.ParsePin(origin + ":" + addr.Unmap().String()); err == nil {
			pins = append(pins, pin.String())
		}
	}
	return pins
}

// Read returns nothing for a file that does not exist, and refuses one that a guest could have written.
func (m Machine) Read(path string) ([]byte, error) {
	data, err := readfile.FileOrPipe(path, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	target, _ := filepath.EvalSymlinks(path)
	if project := m.Projects.Holding(path); project != "" && (target != path || filepath.Dir(path) != m.State) {
		return nil, fmt.Errorf("will not take grants from %s, since a guest could write in %s", path, project)
	}
	return data, err
}
