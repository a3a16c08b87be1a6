package staging

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/report"
)

// Move makes the changes of a stage that has been sealed, and keeps the old files. If it fails, MoveBack must follow.
func (s *Stage) Move() error {
	for _, step := range []func() error{s.unlockDirs, s.removeFiles, s.changeDirs, s.addFiles, s.checkKept, s.setModes, s.flushDirs} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) unlockDirs() error {
	if !s.Unlock {
		return nil
	}
	for _, dir := range s.Dirs {
		if err := chmodDir(s.place(dir.Path), func(mode uint32) uint32 { return mode | unix.S_IRWXU }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) removeFiles() error {
	for i, file := range s.Files {
		if file.Old == nil || file.New != nil {
			continue
		}
		if err := s.checkUnchanged(file); err != nil {
			return err
		} else if err := rename(s.place(file.Path), s.kept(i)); err != nil {
			return fmt.Errorf("cannot remove %s: %w", s.place(file.Path), errors.Unwrap(err))
		}
	}
	return nil
}

func (s *Stage) changeDirs() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.After == 0 {
			if err := rmdir(s.place(dir.Path)); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.Dirs {
		if dir.Before == 0 && dir.After != 0 {
			if err := mkdir(s.place(dir.Path), dir.After&0o777|unix.S_IRWXU); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Stage) addFiles() error {
	for i, file := range s.Files {
		if file.New == nil {
			continue
		}
		staged, place := s.path("new", string(file.Staged)), s.place(file.Path)
		if file.Old == nil {
			if err := rename(staged, place); err != nil {
				return err
			}
			continue
		}
		if err := s.checkUnchanged(file); err != nil {
			return err
		} else if err := rename(staged, s.kept(i)); err != nil {
			return err
		} else if err := exchange(s.kept(i), place, staged); err != nil {
			return err
		}
	}
	return nil
}

// exchange swaps a file in the stage with the one in a place. Where that cannot be done at once, the first goes by way of a spare name.
func exchange(inStage, place, spare string) error {
	if err := renameAs(inStage, place, renameExchange); !errors.Is(err, errUnsupported) {
		return err
	}
	if err := rename(inStage, spare); err != nil {
		return err
	} else if err := rename(place, inStage); err != nil {
		return err
	}
	return rename(spare, place)
}

// checkKept looks at the old files last of all. Nothing can open them by name any more, so with no writer they stay as they are.
func (s *Stage) checkKept() error {
	canTell := !hasWriter(s.path(".gitignore")) // A network file system may refuse every lease.
	for i, file := range s.Files {
		if canTell && file.Old.IsRegular() && hasWriter(s.kept(i)) {
			return fmt.Errorf("a program has %s open for writing\nhint: apply again when it has closed the file", s.place(file.Path))
		}
		if file.Old != nil && !file.Old.equals(Identify(s.kept(i))) {
			return ChangedError{s.place(file.Path)}
		}
	}
	return nil
}

func (s *Stage) setModes() error {
	for _, dir := range slices.Backward(s.Dirs) {
		mode := dir.After
		if mode == 0 {
			mode = dir.Before // It may have stayed.
		}
		if dir.Implied {
			continue
		}
		if err := chmodDir(s.place(dir.Path), func(uint32) uint32 { return mode }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) flushDirs() error {
	changed := map[string]bool{}
	for _, file := range s.Files {
		changed[filepath.Dir(s.place(file.Path))] = true
	}
	for _, dir := range s.Dirs {
		changed[s.place(dir.Path)], changed[filepath.Dir(s.place(dir.Path))] = true, true
	}
	var dirs []string
	for dir := range changed {
		if DirMode(dir) != 0 {
			dirs = append(dirs, dir)
		}
	}
	return Flush(dirs)
}

// MoveBack undoes as much of Move as was done. It can be repeated. Where the user has written since, both versions stay.
func (s *Stage) MoveBack() error {
	if !exists(s.path("old")) {
		return nil // Either nothing was moved, or all was moved back.
	}
	for _, step := range []func() error{s.unlockDirs, s.takeOutNew, s.restoreDirs, s.putBackOld, s.restoreModes, s.flushDirs} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// takeOutNew moves the new files back into the stage, unless the user has changed them.
func (s *Stage) takeOutNew() error {
	for i, file := range s.Files {
		place, staged := s.place(file.Path), s.path("new", string(file.Staged))
		if !file.New.equals(Identify(place)) {
			continue
		}
		var err error
		if exists(s.kept(i)) {
			err = exchange(s.kept(i), place, staged)
		} else {
			err = rename(place, staged)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) restoreDirs() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.Before == 0 {
			if err := rmdir(s.place(dir.Path)); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.Dirs {
		if dir.Before != 0 && dir.After == 0 {
			_ = mkdir(s.place(dir.Path), unix.S_IRWXU) // If something is in the way, what it held is put aside.
		}
	}
	return nil
}

func (s *Stage) putBackOld() error {
	for i, file := range s.Files {
		place, kept := s.place(file.Path), s.kept(i)
		if !exists(kept) || file.New.equals(Identify(kept)) || rename(kept, place) == nil {
			continue
		}
		aside := s.place(fmt.Appendf(nil, "%.50s.before%s-%d", filepath.Base(place), s.Name, i))
		if err := os.Rename(kept, aside); err != nil {
			return err
		}
		report.Say(report.Escape(fmt.Sprintf("%s has been changed since, so its other version is in %s", place, aside)))
	}
	return nil
}

func (s *Stage) restoreModes() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.Before != 0 {
			if err := chmodDir(s.place(dir.Path), func(uint32) uint32 { return dir.Before }); err != nil {
				return err
			}
		}
	}
	return nil
}
