package hostrepo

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

// Setup is what the guest's copy of a repository gets beside objects and refs. Each field is the text of one of git's
// files. Checkpoints store it, and it converts to the schema's Setup.
type Setup struct {
	Config  []string `json:"config"`
	Exclude string   `json:"exclude"`
	Sparse  string   `json:"sparse"`
	Shallow []string `json:"shallow"`
}

// copiedSettings are the user's settings that a clone gets. None of them can name a program.
var copiedSettings = []string{
	"user.name", "user.email",
	"remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.remote", "branch.*.merge",
	"submodule.*.url", "submodule.*.active", "submodule.active",
}

// Setup returns the setup of the guest's copy. hidden are the tracked files that the guest is not to check out.
func (r *Repository) Setup(hidden []string) (Setup, error) {
	sparse, err := r.sparsePatterns(hidden)
	if err != nil {
		return Setup{}, err
	}
	return Setup{
		Config:  r.guestConfig(),
		Exclude: r.globalExcludes() + readGitFile(filepath.Join(r.CommonDir, "info/exclude")),
		Sparse:  sparse,
		Shallow: strings.Fields(readGitFile(filepath.Join(r.CommonDir, "shallow"))),
	}, nil
}

// guestConfig returns the lines of a config file that has the copied settings, with no credentials.
func (r *Repository) guestConfig() []string {
	var lines []string
	for _, s := range r.settings {
		section, subsection, name := s.parts()
		pattern, heading := section+"."+name, section
		if subsection != "" {
			pattern = section + ".*." + name
			heading = fmt.Sprintf(`%s "%s"`, section, boot.GitQuote(withoutCredentials(subsection)))
		}
		value := s.value
		if strings.HasSuffix(name, "url") || name == "remote" {
			value = withoutCredentials(value)
		}
		if value != "" && slices.Contains(copiedSettings, pattern) {
			lines = append(lines, "["+heading+"]", fmt.Sprintf("\t%s = \"%s\"", name, boot.GitQuote(value)))
		}
	}
	return lines
}

// globalExcludes returns the patterns that the user's git ignores in every repository.
func (r *Repository) globalExcludes() string {
	// A repository's own config may have come with a download, and name any file of the user's.
	// If git cannot read that config, Open has failed.
	if own, _ := r.Optional("config", "--local", "--includes", "core.excludesfile"); own != "" {
		return ""
	}
	home := os.Getenv("HOME")
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	path := cmp.Or(r.get("core.excludesfile"), filepath.Join(configHome, "git/ignore"))
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		path = filepath.Join(home, rest)
	}
	return readGitFile(path)
}

// sparsePatterns returns the user's sparse-checkout patterns, and one more that leaves out each hidden file.
func (r *Repository) sparsePatterns(hidden []string) (string, error) {
	patterns := ""
	if r.IsSparse() {
		patterns = readGitFile(filepath.Join(r.GitDir, "info/sparse-checkout"))
	}
	if patterns == "" && len(hidden) > 0 {
		patterns = "/*\n"
	}
	for _, name := range hidden {
		if strings.ContainsAny(name, "\r\n") {
			return "", fmt.Errorf("git cannot leave %q out of a checkout, since its name has a line break", name)
		}
		patterns += "!" + strings.ReplaceAll(paths.Quote(name), " ", `\ `) + "\n"
	}
	return patterns, nil
}

// maxGitFile bounds one of git's own text files, such as a list of ignore patterns.
const maxGitFile = 4 << 20

// readGitFile returns the lines of one of git's own text files, or "" if there is no such file.
func readGitFile(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxGitFile {
		return ""
	}
	text, _ := readfile.Regular(path, maxGitFile) // Git also does without a file that it cannot read.
	return strings.TrimPrefix(string(text), "\uFEFF") + "\n"
}

// scpAddress matches [USER@]HOST:PATH, or a local path. Neither has a place for a password.
var scpAddress = regexp.MustCompile(`^([\w.-]+@)?[^@?]*$`)

// withoutCredentials returns a remote's address with no password, token or query.
// It returns "" for an address that may hold a credential elsewhere.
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
		parsed.User = nil // A token often stands in the place of the user's name.
	}
	parsed.RawQuery = ""
	parsed.ForceQuery = false
	parsed.Fragment = ""
	return parsed.String()
}
