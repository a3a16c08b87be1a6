// Package usersetup gathers a user's own instructions, skills and settings for an agent, as the archive that package
// bundle describes. It only reads the host's files.
//
// It distrusts what it reads: a plugin is a stranger's work, a dotfiles repository may have been an agent's, and any
// file may hold a key. No message quotes a file.
package usersetup

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/hosttool"
	"quoll/internal/bundle"
	"quoll/internal/readfile"
	"quoll/internal/settingsfile"
)

// A Source is the user's own installation of one agent.
type Source struct {
	Preset agentpreset.Preset

	// Project is the agent's folder, and Projects are those from which no program is run.
	Project  string
	Projects hosttool.Projects
}

// dir returns where the agent's own directory is on the host.
func (s Source) dir() string {
	variable, under, _ := strings.Cut(s.Preset.OwnDirVariable, "/")
	if moved := os.Getenv(variable); moved != "" {
		dir, _ := filepath.Abs(filepath.Join(moved, under)) // Then nothing is found there.
		return dir
	}
	return filepath.Join(os.Getenv("HOME"), s.Preset.OwnDir)
}

// place returns where a path of the preset's is on the host, and in the guest's home directory.
func (s Source) place(name string) (host, guest string) {
	if inHome, isInHome := strings.CutPrefix(name, "~/"); isInHome {
		return filepath.Join(os.Getenv("HOME"), inHome), inHome
	}
	return filepath.Join(s.dir(), name), path.Join(s.Preset.OwnDir, name)
}

// A Request says what is to come in.
type Request struct {
	// WithOwn asks for the user's files and settings, and Servers are the MCP servers that they have named.
	WithOwn bool
	Servers []Server

	// Briefing follows the user's own instructions.
	Briefing string
}

// A SetUp is what has been gathered.
type SetUp struct {
	// Brought names the parts of the user's that come in, and LeftOut says of each other file why it does not.
	Brought, LeftOut []string

	files []file
	size  int
}

// A file is named from the guest's home directory.
type file struct {
	name            string
	contents        []byte
	isExecutable    bool
	merge, defaults string
}

type gatherer struct {
	Source
	SetUp
	keys    keyFinder
	visited int
}

// Gather leaves out what it cannot take, and says so in the result.
func (s Source) Gather(request Request) (SetUp, error) {
	g := &gatherer{Source: s, keys: s.knownKeys()}
	g.addInstructions(request)
	if err := g.addSettings(request); err != nil || !request.WithOwn {
		return g.SetUp, err
	}
	for _, name := range s.Preset.Indexes {
		if err := g.addTable(name, g.readTable(name, nil), ""); err != nil {
			return g.SetUp, err
		}
	}
	g.addGit()
	for _, name := range s.Preset.Copy {
		g.addTree(name)
	}
	return g.SetUp, nil
}

func (g *gatherer) leaveOut(hostPath, reason string) {
	if inHome, isInHome := strings.CutPrefix(hostPath, os.Getenv("HOME")+"/"); isInHome {
		hostPath = "~/" + inHome
	}
	g.LeftOut = append(g.LeftOut, hostPath+", "+reason)
}

// read returns nil for a file that is missing or left out.
func (g *gatherer) read(hostPath string) []byte {
	target, _, err := follow(hostPath, "")
	var contents []byte
	if err == nil {
		contents, err = readfile.Regular(target, readfile.MaxSettings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		g.leaveOut(hostPath, "since "+err.Error())
	}
	return contents
}

// readText is read for a file that comes whole or not at all.
func (g *gatherer) readText(hostPath string) []byte {
	text := g.read(hostPath)
	if g.keys.isIn(string(text)) {
		g.leaveOut(hostPath, reasonKey)
		return nil
	}
	return text
}

const reasonKey = "which seems to hold a key"

func (g *gatherer) addInstructions(request Request) {
	if g.Preset.Instructions == "" {
		return
	}
	host, guest := g.place(g.Preset.Instructions)
	var text []byte
	if request.WithOwn {
		text = g.readText(host)
	}
	if len(text) > 0 {
		g.Brought = append(g.Brought, g.Preset.Instructions)
		text = append(text, "\n\n"...)
	}
	text = append(text, request.Briefing...)
	g.files = append(g.files, file{name: guest, contents: text, merge: bundle.MergeMarkdown})
}

// readTable returns the settings of a file that hold no key. Unless wanted is nil, it takes only those at the top.
func (g *gatherer) readTable(name string, wanted []string) settingsfile.Table {
	host, _ := g.place(name)
	table, err := settingsfile.Parse(name, g.read(host))
	if err != nil {
		g.leaveOut(host, "since "+err.Error())
		return settingsfile.Table{}
	}
	for key := range table {
		if wanted != nil && !slices.Contains(wanted, key) {
			delete(table, key)
		}
	}
	if settingsfile.Drop(table, g.keys.isInSetting) {
		g.LeftOut = append(g.LeftOut, "the parts of "+name+" that seem to hold a key")
	}
	return table
}

func (g *gatherer) addSettings(request Request) error {
	table := settingsfile.Table{}
	if request.WithOwn && g.Preset.Settings != "" {
		table = g.readTable(g.Preset.Settings, append([]string{}, g.Preset.SettingsKeys...))
	}
	if len(table) > 0 {
		g.Brought = append(g.Brought, g.Preset.Settings)
	}
	if err := g.addServers(request.Servers, table); err != nil {
		return err
	}
	return g.addTable(g.Preset.Settings, table, g.Preset.FirstSettings)
}

func (g *gatherer) addTable(name string, table settingsfile.Table, defaults string) error {
	if len(table) == 0 {
		return nil
	}
	text, err := settingsfile.Format(name, table)
	if err != nil {
		return err
	}
	// A path that leads into the agent's own directory must lead into the guest's.
	moved := strings.ReplaceAll(string(text), g.dir()+"/", path.Join(bundle.HomeMark, g.Preset.OwnDir)+"/")
	_, guest := g.place(name)
	g.files = append(g.files, file{name: guest, contents: []byte(moved), merge: bundle.MergeKeys, defaults: defaults})
	return nil
}

// Write writes the archive.
func (s SetUp) Write(to io.Writer) error {
	archive := tar.NewWriter(to)
	for _, f := range s.files {
		header := &tar.Header{Name: f.name, Mode: 0o644, Size: int64(len(f.contents))}
		if f.isExecutable {
			header.Mode = 0o755
		}
		if f.merge != "" {
			header.PAXRecords = map[string]string{bundle.MergeRecord: f.merge, bundle.DefaultsRecord: f.defaults}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.contents); err != nil {
			return err
		}
	}
	return archive.Close()
}
