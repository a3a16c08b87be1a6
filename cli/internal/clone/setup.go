package clone

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/internal/policy/paths"
	"quoll/internal/readfile"
)

// copiedSettings are those of the user's that a clone gets, as section.*.name or section.name. None can name a program.
var copiedSettings = []string{
	"user.name", "user.email",
	"remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.remote", "branch.*.merge", "submodule.*.url", "submodule.*.active", "submodule.active",
}

// maxPatterns bounds a file of ignore or sparse patterns.
const maxPatterns = 4 << 20

// setup returns what the guest's copy of the repository is told. hidden are the tracked files that it is not to check out.
func (r *repository) setup(hidden []string) (s setup, _ error) {
	for _, setting := range r.config {
		section, subsection, name := setting.parts()
		pattern, heading := section+"."+name, section
		if subsection != "" {
			pattern, heading = section+".*."+name, fmt.Sprintf(`%s "%s"`, section, boot.GitQuote(withoutCredentials(subsection)))
		}
		value := setting.value
		if strings.HasSuffix(name, "url") || name == "remote" {
			value = withoutCredentials(value)
		}
		if value != "" && slices.Contains(copiedSettings, pattern) {
			s.Config = append(s.Config, "["+heading+"]", fmt.Sprintf("\t%s = \"%s\"", name, boot.GitQuote(value)))
		}
	}

	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
	global := cmp.Or(r.get("core.excludesfile"), filepath.Join(configHome, "git/ignore"))
	if rest, inHome := strings.CutPrefix(global, "~/"); inHome {
		global = filepath.Join(os.Getenv("HOME"), rest)
	}
	// A repository's own config may have come with a download, and name any file of the user's.
	if own, _ := r.Optional("config", "--local", "--includes", "core.excludesfile"); own != "" {
		global = os.DevNull
	}
	s.Exclude = readPatterns(global) + readPatterns(filepath.Join(r.CommonDir, "info/exclude"))
	s.Shallow = strings.Fields(readPatterns(filepath.Join(r.CommonDir, "shallow")))

	if r.isOn("core.sparsecheckout") {
		s.Sparse = readPatterns(filepath.Join(r.GitDir, "info/sparse-checkout"))
	}
	if len(hidden) > 0 {
		s.Sparse = cmp.Or(s.Sparse, "/*\n")
	}
	for _, name := range hidden {
		if strings.ContainsAny(name, "\r\n") {
			return s, fmt.Errorf("git cannot leave %q out of a checkout, since its name has a line break", name)
		}
		s.Sparse += "!" + strings.ReplaceAll(paths.Quote(name), " ", `\ `) + "\n"
	}
	return s, nil
}

// readPatterns returns the lines of one of git's own files, or "" if there is none.
func readPatterns(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxPatterns {
		return ""
	}
	text, _ := readfile.Regular(path, maxPatterns) // Git does without one that it cannot read, too.
	return strings.TrimPrefix(string(text), "\uFEFF") + "\n"
}

// scpAddress is [USER@]HOST:PATH, or a local path. Neither has a place for a password.
var scpAddress = regexp.MustCompile(`^([\w.-]+@)?[^@?]*$`)

// withoutCredentials returns a remote's address with no password, token or query, or "" if it may hold one elsewhere.
func withoutCredentials(address string) string {
	if !strings.Contains(address, "://") {
		if strings.Contains(address, "::") || !scpAddress.MatchString(address) {
			return ""
		}
		return address
	}
	parsed, err := url.Parse(address)
	// A password with a slash, a question mark or a hash in it ends the host early.
	if err != nil || parsed.Opaque != "" || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return ""
	}
	if parsed.User != nil && strings.Contains(parsed.Scheme, "ssh") {
		parsed.User = url.User(parsed.User.Username())
	} else {
		parsed.User = nil // A token often stands in the place of the name.
	}
	parsed.RawQuery, parsed.Fragment, parsed.ForceQuery = "", "", false
	return parsed.String()
}
