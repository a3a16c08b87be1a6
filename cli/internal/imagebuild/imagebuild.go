// Package imagebuild builds a Dockerfile with BuildKit, in a VM that has no key and no share.
//
// It distrusts the Dockerfile and the builder. The host chooses the base images and packs the context before anything
// runs, and all that it takes from the builder is an archive, for the jailed import.
package imagebuild

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/blocked"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/dockerfile"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

//go:embed build.sh
var buildScript string

// workDir is where a builder has its inputs.
const workDir = "/build"

// referenceCLI is the image that has the dev containers' reference implementation, which installs features.
var referenceCLI = configure.Recipe{
	Image:  "quoll-devcontainer",
	Base:   "node:22",
	Allow:  []string{"@npm"},
	Script: "npm install --global --prefix /usr/local --cache /tmp/npm @devcontainers/cli@0.89.0 && rm -r /tmp/npm",
	Advice: "grant it more with --allow, or import an image that has it under the name quoll-devcontainer",
}

// A Request is one build.
type Request struct {
	// Name is the image to make.
	Name       string
	Dockerfile dockerfile.File

	// Context has no Dir if the build needs no file.
	Context Tree

	// Args have the form K=V.
	Args   []string
	Target string

	// NoCache runs every step again, and Pull looks for newer base images.
	NoCache, Pull bool

	// Allow is all that the build can reach. AllowFlag is the flag that adds to it.
	Allow     []string
	AllowFlag setting.Key

	// Flags are what the user has typed. Only those count that say how a VM runs.
	Flags setting.Values

	// CacheOf is the directory whose builds share a cache. Another project's build cannot spoil it.
	CacheOf string

	// Features is nil unless a dev container's are to be installed on top.
	Features *Features
}

// Features is the .devcontainer directory that the reference implementation gets.
type Features struct {
	// Files has devcontainer.json, whose image must be WithoutFeatures. Local has features, by their paths in there.
	Files map[string][]byte
	Local map[string]Tree
}

// WithoutFeatures is the builder's name for what the Dockerfile has made.
const WithoutFeatures = "quoll-without-features"

// A build is a Request at work.
type build struct {
	Request
	manager      vm.Manager
	importer     images.Importer
	architecture string
	bases        []base
}

// Build stores the image, or nothing.
func Build(ctx context.Context, m vm.Manager, request Request) error {
	importer, err := m.ImageImporter()
	if err != nil {
		return err
	}
	b := build{Request: request, manager: m, importer: importer}
	b.architecture = importer.Worker.Install.GuestArchitecture()
	if err := b.check(); err != nil {
		return err
	}
	s, err := b.builderSettings(ctx)
	if err != nil {
		return err
	}
	record := vm.NewRecord(s)
	guest, err := m.Launch(ctx, "build-"+record.ID[:8], record)
	if err != nil {
		return err
	}
	defer guest.End()
	defer func() { report.Warn(guest.ShutDown(nil, false)) }() // The steps that have succeeded stay in the cache.
	defer b.sayBlocked(guest.VM)
	if err := b.sendInputs(ctx, guest.VM); err != nil {
		return err
	}
	if err := b.runBuildKit(ctx, guest.VM); err != nil {
		return err
	}
	return b.save(ctx, guest.VM)
}

// check finds what is wrong with the request, before anything is fetched.
func (b *build) check() error {
	if err := images.CheckName(b.Name); err != nil {
		return err
	}
	if b.Context.Dir == "" {
		return nil
	}
	dir, err := boot.OpenShare(b.manager.Home, config.Share{Host: b.Context.Dir})
	if err != nil {
		return err
	}
	defer dir.Close()
	_, err = parseIgnore(b.Context.Ignore)
	return err
}

// builderSettings fetches and installs all that the builder needs.
func (b *build) builderSettings(ctx context.Context) (config.Spec, error) {
	names, err := b.Dockerfile.Images(dockerfile.Options{Args: b.Args, Target: b.Target, Architecture: b.architecture})
	if err != nil {
		return config.Spec{}, fmt.Errorf("the Dockerfile: %w", err)
	}
	machine := configure.MachineFlags(b.Flags)
	machine[config.KeyDisk] = b.Flags[config.KeyDisk]
	s, err := configure.Defaults(b.manager, config.NewLayer(machine))
	if err != nil {
		return s, err
	}
	for _, name := range names {
		s.Image = name
		image, err := FindImage(ctx, b.manager, s, b.Pull)
		if err != nil {
			return s, err
		}
		b.bases = append(b.bases, base{name: name, image: image})
	}
	if err := grant(ctx, b.manager, &s, b.Allow, b.bases); err != nil {
		return s, err
	}
	s.Image = configure.Engine.Image
	s.Docker = true
	s.Volumes = []config.Volume{{Name: b.cacheName(), Guest: agentwire.DockerDataDir}}
	if s, err = b.withTools(ctx, s); err != nil {
		return s, err
	}
	return s, b.ensureCache(ctx, s.DiskBytes)
}

func (b *build) withTools(ctx context.Context, s config.Spec) (config.Spec, error) {
	s, err := configure.WithEngine(ctx, b.manager, s, b.Flags)
	if err != nil {
		return s, err
	}
	for i, found := range b.bases {
		s = configure.WithTool(s, config.Tool{Name: fmt.Sprint("base", i), Digest: found.image.Digest})
	}
	if b.Features == nil {
		return s, nil
	}
	image, err := referenceCLI.Ensure(ctx, b.manager, b.Flags, false)
	return configure.WithTool(s, config.Tool{Name: "features", Digest: image.Digest, Command: "devcontainer"}), err
}

func (b *build) cacheName() string {
	return fmt.Sprintf("build-cache-%.6x", sha256.Sum256([]byte(b.CacheOf)))
}

func (b *build) ensureCache(ctx context.Context, bytes int64) error {
	if _, err := b.manager.Volume(b.cacheName()); err == nil {
		return nil
	}
	format := func(path string) error { return hosttool.FormatDisk(ctx, path, true) }
	return b.manager.CreateVolume(b.cacheName(), bytes, format)
}

// errFailed means that a command in the builder has failed, and has said why.
var errFailed = errors.New("the builder has failed")

// run runs a command as root, and shows its output, but for what goes to streams.Out.
func run(ctx context.Context, v store.VM, streams attach.Streams, args ...string) error {
	progress := &report.Quoter{}
	defer progress.Flush()
	streams.Err = progress
	if streams.Out == nil {
		streams.Out = progress
	}
	command := agent.Command{Args: args, User: "0", Folder: "/"}
	result, err := attach.Capture(ctx, v, attach.Execution{Command: command, Streams: &streams})
	if err != nil || result.Status == 0 {
		return err
	}
	if result.Message != "" {
		return fmt.Errorf("%w: %s", errFailed, result.Message)
	}
	return errFailed
}

func (b *build) sendInputs(ctx context.Context, v store.VM) error {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		bar := report.NewProgress()
		err := b.pack(io.MultiWriter(writer, bar))
		bar.End()
		_ = writer.Close() // It never fails.
		packed <- err
	}()
	err := run(ctx, v, attach.Streams{In: reader}, "sh", "-ec", `mkdir -p "$0/context"; exec tar -x -C "$0"`, workDir)
	_ = reader.Close() // Likewise.
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

func (b *build) pack(out io.Writer) error {
	buffered := bufio.NewWriterSize(out, agentwire.MaxChunk)
	p := &packer{archive: tar.NewWriter(buffered)}
	errs := []error{
		p.addText("Dockerfile", []byte(b.Dockerfile.Text)),
		p.addText("Dockerfile.dockerignore", []byte("# The host has left out what is ignored.\n")),
	}
	for i, found := range b.bases {
		errs = append(errs, found.addTo(p, i, b.architecture))
	}
	if b.Context.Dir != "" {
		errs = append(errs, p.addTree("context", b.Context))
	}
	if b.Features != nil {
		const dir = "features/.devcontainer/"
		for name, text := range b.Features.Files {
			errs = append(errs, p.addText(dir+name, text))
		}
		for name, tree := range b.Features.Local {
			errs = append(errs, p.addTree(dir+name, tree))
		}
	}
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	if err := p.archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (b *build) runBuildKit(ctx context.Context, v store.VM) error {
	args := []string{"bash", "-c", "cd " + workDir + "\n" + buildScript, "build", agentwire.ToolsDir}
	for _, argument := range b.Args {
		args = append(args, "--build-arg="+argument)
	}
	for _, found := range b.bases {
		if found.isPinned() {
			args = append(args, "--build-context="+found.name+"=docker-image://"+found.key())
		}
	}
	if b.Target != "" {
		args = append(args, "--target="+b.Target)
	}
	if b.NoCache {
		args = append(args, "--no-cache")
	}
	err := run(ctx, v, attach.Streams{}, args...)
	if errors.Is(err, errFailed) {
		return hint.Wrapf(err, "its output above says why; if it is out of space, run `quoll volume rm %s`",
			b.cacheName())
	}
	return err
}

func (b *build) save(ctx context.Context, v store.VM) error {
	report.Say("saving " + b.Name)
	return b.importer.Stream(ctx, imagestore.Image{Name: b.Name}, func(ctx context.Context, archive io.Writer) error {
		bar := report.NewProgress()
		defer bar.End()
		const script = "docker save quoll-result; docker image rm quoll-result >/dev/null"
		return run(ctx, v, attach.Streams{Out: io.MultiWriter(archive, bar)}, "sh", "-ec", script)
	})
}

func (b *build) sayBlocked(v store.VM) {
	lines, _ := b.manager.Journal(v.Name).Read(&journalstore.Cursor{}) // They only help to explain.
	SayBlocked(lines, b.AllowFlag)
}

// SayBlocked tells the user what was refused, and offers that flag to allow it.
func SayBlocked(lines []audit.JournalLine, flag setting.Key) {
	for _, note := range blocked.Notes(lines) {
		report.Say(report.Escape(strings.Replace(note, "add --allow ", "add --"+string(flag)+" ", 1)))
	}
}
