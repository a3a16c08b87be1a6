package preset

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/registries"
	"quoll/internal/policy/address"
	"quoll/internal/policy/grant"
)

// lookUpTimeout bounds the check of whether a mirror is on a private network.
const lookUpTimeout = 3 * time.Second

// ErrNoRegistry means that neither the user's settings, the image nor the host say where a tool fetches from.
var ErrNoRegistry = errors.New("found no registry")

// An Image says where its own package managers fetch from. Its answers are a guest's.
type Image interface {
	// Ask returns the output of registries.Script for a tool.
	Ask(ctx context.Context, tool string) (string, error)

	// Confirm fails unless the user agrees to origins that only the image has named.
	Confirm(ctx context.Context, tool string, origins []string) error
}

// expandManager returns the user's mirrors, and the image's registries where the user has no setting.
func (m Machine) expandManager(ctx context.Context, tool string) (Result, error) {
	settings, err := m.Settings(tool)
	if err != nil {
		return Result{}, err
	}
	result := Result{Tools: []string{tool}, Mirrors: settings.Mirrors, Warnings: settings.Warnings}
	for _, mirror := range settings.Mirrors {
		if mirror.Grant != "" {
			result.Grants = config.Union(result.Grants, mirror.Grant)
		}
	}
	files, err := originsOf(settings.FileURLs)
	if err != nil {
		return Result{}, err
	}
	result.Grants = config.Union(result.Grants, files...)
	result.Pins = m.privatePins(ctx, result.Grants)

	var answer string
	if len(settings.Unset) > 0 {
		if answer, err = m.Image.Ask(ctx, tool); err != nil {
			return Result{}, err
		}
		defaults, err := m.defaults(ctx, tool, settings.Unset, answer)
		if err != nil {
			return Result{}, err
		}
		result.Add(defaults)
	}
	if len(result.Grants) == 0 {
		return Result{}, fmt.Errorf("%w in your settings, in the image or on this machine%s\n"+
			"hint: use an image that has %s, name the hosts with --allow in its place, or define @%[3]s in %s",
			ErrNoRegistry, strings.Join(append([]string{""}, result.Warnings...), "; "), tool, m.File)
	}
	if tool == "go" {
		result.StorageRules, err = m.goStorage(result.Grants, answer)
	}
	return result, err
}

// goStorage returns a rule for each granted proxy that the image's Go or the host's has built in.
func (m Machine) goStorage(granted []string, answer string) (rules []config.Rule, _ error) {
	kinds := []registries.Kind{registries.BuiltIn}
	images, err := registries.ParseAnswer(answer, kinds)
	if err != nil {
		return nil, err
	}
	hosts, err := m.hostDefaults("go", kinds)
	if err != nil {
		return nil, err
	}
	for _, origin := range config.Union(images, hosts...) {
		if slices.Contains(granted, origin) {
			rules = append(rules, registries.GoStorageRule(origin))
		}
	}
	return rules, nil
}

func (m Machine) hostDefaults(tool string, kinds []registries.Kind) ([]string, error) {
	urls, err := m.Defaults(tool, kinds)
	if err != nil {
		return nil, err
	}
	return originsOf(urls)
}

// defaults returns the registries that the image's tool names, or if it has no such tool, those that the host's does.
// What the host's names too is the user's own choice. The rest must be public, is never pinned, and needs their consent.
func (m Machine) defaults(ctx context.Context, tool string, kinds []registries.Kind, answer string) (Result, error) {
	named, err := registries.ParseAnswer(answer, kinds)
	if err != nil {
		return Result{}, err
	}
	hosts, err := m.hostDefaults(tool, kinds)
	if err != nil {
		return Result{}, err
	}
	if len(named) == 0 {
		named = hosts
	}

	var result Result
	var known, unknown []string
	for _, origin := range named {
		switch {
		case slices.Contains(hosts, origin):
			known = append(known, origin)
		case registries.IsPublicWebOrigin(origin):
			unknown = append(unknown, origin)
		default:
			result.Warnings = append(result.Warnings,
				fmt.Sprintf("the image's %s names %s, which is not granted, since it is no public name on port 443 or 80", tool, origin))
		}
	}
	if len(unknown) > 0 {
		if err := m.Image.Confirm(ctx, tool, unknown); err != nil {
			return Result{}, err
		}
	}
	result.Grants, result.Pins = slices.Concat(known, unknown), m.privatePins(ctx, known)
	return result, nil
}

func originsOf(urls []string) (origins []string, _ error) {
	for _, text := range urls {
		origin, err := registries.Origin(text)
		if err != nil {
			return nil, err
		} else if origin != "" {
			origins = config.Union(origins, origin)
		}
	}
	return origins, nil
}

// privatePins makes a company's mirror reachable, since a name alone never leads to a private address.
func (m Machine) privatePins(ctx context.Context, origins []string) (pins []string) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if m.LookUp == nil {
		m.LookUp = net.DefaultResolver.LookupNetIP
	}
	for _, origin := range origins {
		host, _, _ := net.SplitHostPort(origin) // It is a grant that has a port.
		if _, err := netip.ParseAddr(host); err == nil || host == "host" {
			continue
		}
		addrs, _ := m.LookUp(ctx, "ip", host) // Behind a proxy, it may have none.
		if slices.ContainsFunc(addrs, address.Public) {
			continue
		}
		for _, addr := range addrs {
			if pin, err := grant.ParsePin(origin + ":" + addr.Unmap().String()); err == nil {
				pins = config.Union(pins, pin.String())
			}
		}
	}
	return pins
}
