package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"strings"

	"quoll/cli/internal/config/awsgrant"
	"quoll/internal/policy/grant"
)

// This file reads the entries under [cap] in limits.toml, and says which values each allows.

func coversGrant(capped []grant.Grant, text string) bool {
	g, err := grant.Parse(text)
	return err == nil && g.Within(capped)
}

func coversSecret(capped []grant.Grant, secret Secret) bool {
	return coversGrant(capped, secret.Origin)
}

func coversAWS(capped []grant.Grant, g awsgrant.Grant) bool { return coversGrant(capped, g.Origin) }

func parseRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%q is neither an address nor a range such as 10.0.0.0/8", text)
	}
	return prefix, nil
}

func holdsPin(addresses netip.Prefix, text string) bool {
	pin, err := grant.ParsePin(text)
	return err == nil && addresses.Contains(pin.Address())
}

func holdsPort(addresses netip.Prefix, port Port) bool {
	addr, err := netip.ParseAddr(cmp.Or(port.Address, "127.0.0.1"))
	return err == nil && addresses.Contains(addr)
}

func parsePattern(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", fmt.Errorf("%q: %w", text, err)
	}
	return text, nil
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // parsePattern has checked the pattern.
	return matched
}

// coversGlob allows a glob that is listed as it is, or one with no wildcard. Another could match more
// than the cap's pattern does.
func coversGlob(pattern, glob string) bool {
	isLiteral := !strings.ContainsAny(glob, `*?[\`) && path.Clean(glob) == glob
	return pattern == glob || isLiteral && matches(pattern, glob)
}

// A shareCap allows shares of the folders that match its pattern, and of those under them.
type shareCap struct {
	pattern  string
	writable bool
}

// parseShareCap does not expand ~, since HOME is the user's to set.
func parseShareCap(text string) (shareCap, error) {
	pattern, writable := strings.CutSuffix(strings.TrimSuffix(text, ":ro"), ":rw")
	if !path.IsAbs(pattern) || strings.Contains(pattern, ":") {
		err := fmt.Errorf("write FOLDER[:ro|rw] with an absolute FOLDER, such as /home/*/src:rw, not %q", text)
		return shareCap{}, err
	}
	pattern, err := parsePattern(path.Clean(pattern))
	return shareCap{pattern: pattern, writable: writable}, err
}

// allows judges the share's real path, so a link cannot lead outside the cap.
func (c shareCap) allows(share Share) bool {
	if share.Writable() && !c.writable {
		return false
	}
	for folder := share.Host; !matches(c.pattern, folder); folder = path.Dir(folder) {
		if folder == path.Dir(folder) {
			return false
		}
	}
	return true
}

func coversHypervisor(listed, name string) bool {
	return listed == name || listed == chooseHypervisor(name)
}
