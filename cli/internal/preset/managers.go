package preset

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/registries"
	"quoll/internal/hint"
	"quoll/internal/policy/address"
	"quoll/internal/policy/grant"
)

// lookUpTimeout bounds the check of whether a mirror is on a private network.
const lookUpTimeout = 3 * time.Second

// ErrNoRegistry means that neither the user's settings, the image nor the host say where a tool fetches from.
var ErrNoRegistry = errors.New("found no registry")

// Image says where its own package managers fetch from. Its answers are a guest's.
type Image interface {
	// Ask returns the output of registries.Script for a tool.
	Ask(ctx context.Context, tool string) (string, error)

	// Confirm fails unless the user agrees to origins that only the image has named.
	Confirm(ctx context.Context, tool string, origins []string) error
}

// expandManager returns the user's mirrors, and the image's registries where the user has no setting.
func (m Expander) expandManager(ctx context.Context, tool string) (Result, error) {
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
		answer, err = m.Image.Ask(ctx, tool)
		if err != nil {
			return Result{}, err
		}
		defaults, err := m.defaults(ctx, tool, settings.Unset, answer)
		if err != nil {
			return Result{}, err
		}
		result.Add(defaults)
	}
	if len(result.Grants) == 0 {
		return Result{}, m.noRegistry(tool, result.Warnings)
	}
	if tool == "go" {
		result.StorageRules, err = m.goStorage(result.Grants, answer)
	}
	return result, err
}

func (m Expander) noRegistry(tool string, warnings []string) error {
	err := fmt.Errorf("%w in your settings, in the image or on this machine", ErrNoRegistry)
	for _, warning := range warnings {
		err = fmt.Errorf("%w; %s", err, warning)
	}
	const advice = "use an image that has %s, name the hosts with --allow in its place, or define @%[1]s in %s"
	return hint.Wrapf(err, advice, tool, m.File)
}

// goStorage returns a rule for each granted proxy that the image's Go or the host's has built in.
func (m Expander) goStorage(granted []string, answer string) (rules []config.Rule, err error) {
	kinds := []registries.Kind{registries.BuiltIn}
	inImage, err := registries.ParseAnswer(answer, kinds)
	if err != nil {
		return nil, err
	}
	onHost, err := m.hostDefaults("go", kinds)
	if err != nil {
		return nil, err
	}
	for _, origin := range config.Union(inImage, onHost...) {
		if slices.Contains(granted, origin) {
			rules = append(rules, registries.GoStorageRule(origin))
		}
	}
	return rules, nil
}

func (m Expander) hostDefaults(tool string, kinds []registries.Kind) ([]string, error) {
	urls, err := m.Defaults(tool, kinds)
	if err != nil {
		return nil, err
	}
	return originsOf(urls)
}

// defaults returns the registries that the image's tool names, or if it has no such tool, those that the host's does.
// A registry that the host's tool names too is the user's own choice. Any other must be public, is never pinned,
// and needs the user's consent.
func (m Expander) defaults(ctx context.Context, tool string, kinds []registries.Kind, answer string) (Result, error) {
	named, err := registries.ParseAnswer(answer, kinds)
	if err != nil {
		return Result{}, err
	}
	onHost, err := m.hostDefaults(tool, kinds)
	if err != nil {
		return Result{}, err
	}
	if len(named) == 0 {
		named = onHost
	}

	var result Result
	var known, unknown []string
	for _, origin := range named {
		switch {
		case slices.Contains(onHost, origin):
			known = append(known, origin)
		//guard:image-private-registry true
		case registries.IsPublicWebOrigin(origin):
			unknown = append(unknown, origin)
		default:
			const text = "the image's %s names %s, which is not granted, since it is no public name on port 443 or 80"
			result.Warnings = append(result.Warnings, fmt.Sprintf(text, tool, origin))
		}
	}
	//guard:agreeing-to-an-image-registry
	if len(unknown) > 0 {
		if err := m.Image.Confirm(ctx, tool, unknown); err != nil {
			return Result{}, err
		}
	}
	result.Grants = slices.Concat(known, unknown)
	result.Pins = m.privatePins(ctx, known)
	return result, nil
}

func originsOf(urls []string) (origins []string, err error) {
	for _, text := range urls {
		origin, err := registries.Origin(text)
		if err != nil {
			return nil, err
		}
		if origin != "" {
			origins = config.Union(origins, origin)
		}
	}
	return origins, nil
}

// privatePins pins each origin that has only private addresses to those. That makes a company's mirror reachable,
// since netd never lets a name alone lead to a private address.
func (m Expander) privatePins(ctx context.Context, origins []string) (pins []string) {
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
