package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/policy/paths"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// everything is the glob that covers a whole share, with its root.
const everything = "/**"

// Protection is what the host's tools would run from the writable shares, beside the names that fsd protects
// everywhere. Package protect finds it. fsd cannot, since it sees a share only from its root down.
type Protection struct {
	// Redirects are the host paths that a link or git's config has put in the place of a protected file.
	Redirects []string

	// Roots has the reasons for which a share's own root is protected, by its host path. Each reason is the
	// names that lead from a protected one down to that root.
	Roots map[string][][]string
}

// Globs returns what is protected in a writable share, beside the usual names. unprotect is the user's --unprotect.
func (p Protection) Globs(share config.Share, unprotect []string) []string {
	//guard:protected-roots []string{}
	forRoot := p.rootGlobs(share, unprotect)
	return append(GlobsIn(share.Host, p.Redirects), forRoot...)
}

// rootGlobs returns the globs that a share needs because of where its root is.
func (p Protection) rootGlobs(share config.Share, unprotect []string) []string {
	reasons := p.Roots[share.Host]
	if len(reasons) == 0 {
		if paths.Fold(filepath.Base(share.Host)) == ".hg" {
			return []string{"/hgrc"}
		}
		return nil
	}
	lifted, _ := paths.ParseGlobs(unprotect...) // fsd refuses a bad one.
	namesRoot := slices.ContainsFunc(unprotect, func(glob string) bool {
		return filepath.Clean(glob) == share.Host || filepath.Clean(glob) == share.Guest
	})
	if namesRoot || slices.ContainsFunc(reasons, lifted.Cover) {
		return nil
	}
	return []string{everything}
}

// GlobsIn returns a glob, relative to dir, for each of the host paths that lies below it.
func GlobsIn(dir string, hostPaths []string) []string {
	var globs []string
	for _, path := range hostPaths {
		relative, inside := config.Within(dir, path)
		// The usual place for hooks is protected already, and may have samples.
		isHooks := strings.HasSuffix("/"+relative, "/.git/hooks")
		if inside && relative != "." && !isHooks {
			globs = append(globs, paths.Quote(relative))
		}
	}
	return globs
}

func (b *builder) addFsd(vm VM) error {
	fsd := settings.Fsd{Mark: vm.FsdMark, LayerBytes: vm.Spec.DiskBytes, UndoBytes: vm.Spec.UndoLimit()}
	for _, share := range vm.Spec.Served() {
		give := func(name string, source Source) {
			index := slices.Index(vm.Spec.Shares, share)
			b.Files = append(b.Files, File{Role: planschema.Fsd, Name: name, Source: source, Index: index})
		}
		fsd.Shares = append(fsd.Shares, vm.shareSettings(share))
		switch {
		case share.File:
			if err := vm.checkSharedFile(share); err != nil {
				return err
			}
			file := planschema.SharedFile{Name: filepath.Base(share.Host), Writable: share.Writable()}
			b.Message.SharedFiles = append(b.Message.SharedFiles, file)
			give("file-folder", ShareDir)
		case share.Writable():
			give("share-rw", ShareDir)
			give("share-rw", ShareLayer)
			give("share-rw", ShareHistory)
		case share.Layered():
			give("share-ro", ShareDir)
			give("share-rw", ShareLayer)
		default:
			give("share-ro", ShareDir)
		}
	}
	if vm.hasWindow() {
		b.Files = append(b.Files, File{Role: planschema.Fsd, Name: "window", Source: Window})
	}
	message, err := settings.FsdCodec.Marshal(fsd)
	if err != nil {
		return err
	}
	return b.addDaemon(planschema.Fsd, message)
}

// checkSharedFile refuses a writable file that the host's tools may run, since no change to it can be held.
func (vm VM) checkSharedFile(share config.Share) error {
	if !share.Writable() || !slices.Contains(vm.Protection.Globs(share, vm.Spec.Unprotect), everything) {
		return nil
	}
	return fmt.Errorf("your own tools may run %s; share it as ro, or add --unprotect with its path", share.Host)
}

func (vm VM) shareSettings(share config.Share) settings.Share {
	served := settings.Share{
		Label:     share.Guest,
		Writable:  share.Writable(),
		File:      share.File,
		Layered:   share.Layered(),
		Temporary: share.Mode != config.Review,
		Hide:      slices.Concat(share.Globs(vm.Spec.Hide), GlobsIn(share.Host, vm.Spec.Withheld)),
		Unprotect: share.Globs(vm.Spec.Unprotect),
	}
	if share.Live() {
		served.Protect = vm.Protection.Globs(share, vm.Spec.Unprotect)
		for _, other := range vm.Spec.Shares {
			served.Inner = append(served.Inner, GlobsIn(share.Host, []string{other.Host})...)
		}
	}
	return served
}
