package filetxn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/report"
	"quoll/internal/hint"
)

// Move makes the changes of a sealed stage, and keeps the old files in it. If Move fails, MoveBack must follow.
func (s *Stage) Move() error {
	return inTurn(s.unlockDirs, s.removeFiles, s.changeDirs, s.addFiles, s.checkBackups, s.setModes, s.flushDirs)
}

// MoveBack undoes as much of Move as was done, and can be repeated.
// Where the user has written to a file since, both versions stay.
func (s *Stage) MoveBack() error {
	if !exists(s.path("old")) {
		return nil // Either nothing was moved, or all was moved back.
	}
	return inTurn(s.unlockDirs, s.takeOutNew, s.restoreDirs, s.putBackOld, s.restoreModes, s.flushDirs)
}

// inTurn runs the steps in order, and stops at the first that fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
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
		target := s.target(dir.Path)
		if err := chmodDir(target, DirMode(target)|unix.S_IRWXU); err != nil {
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
		}
		if err := rename(s.target(file.Path), s.backup(i)); err != nil {
			// The error names the path in the stage, which would mean nothing to the user.
			return fmt.Errorf("cannot remove %s: %w", s.target(file.Path), errors.Unwrap(err))
		}
	}
	return nil
}

func (s *Stage) changeDirs() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.After == 0 {
			if err := rmdir(s.target(dir.Path)); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.Dirs {
		if dir.Before == 0 && dir.After != 0 {
			if err := mkdir(s.target(dir.Path), dir.After&0o777|unix.S_IRWXU); err != nil {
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
		staged, target := s.staged(file), s.target(file.Path)
		if file.Old == nil {
			if err := rename(staged, target); err != nil {
				return err
			}
			continue
		}
		if err := s.checkUnchanged(file); err != nil {
			return err
		}
		if err := rename(staged, s.backup(i)); err != nil {
			return err
		}
		if err := exchange(s.backup(i), target, staged); err != nil {
			return err
		}
	}
	return nil
}

// exchange swaps a file in the stage with the target. Where the file system cannot do that atomically, the first
// goes by way of a spare name.
func exchange(inStage, target, spare string) error {
	if err := renameWithFlags(inStage, target, renameExchange); !errors.Is(err, errUnsupported) {
		return err
	}
	if err := rename(inStage, spare); err != nil {
		return err
	}
	if err := rename(target, inStage); err != nil {
		return err
	}
	return rename(spare, target)
}

// checkBackups makes sure that no write to an old file is about to be lost. Nothing can open those files by their
// names any more, so one that has no writer now stays as it is.
func (s *Stage) checkBackups() error {
	// Nothing writes to the stage's own file, but a network file system may refuse every lease.
	leasesWork := !hasWriter(s.path(".gitignore"))
	for i, file := range s.Files {
		if leasesWork && file.Old.IsRegular() && hasWriter(s.backup(i)) {
			err := fmt.Errorf("a program has %s open for writing", s.target(file.Path))
			return hint.Wrap(err, "apply again when it has closed the file")
		}
		if file.Old != nil && !file.Old.equals(Identify(s.backup(i))) {
			return ChangedError{Path: s.target(file.Path)}
		}
	}
	return nil
}

func (s *Stage) setModes() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.Implied {
			continue
		}
		mode := dir.After
		if mode == 0 {
			mode = dir.Before // It was to be removed, but may not have been empty.
		}
		if err := chmodDir(s.target(dir.Path), mode); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) flushDirs() error {
	changed := map[string]bool{}
	for _, file := range s.Files {
		changed[filepath.Dir(s.target(file.Path))] = true
	}
	for _, dir := range s.Dirs {
		changed[s.target(dir.Path)] = true
		changed[filepath.Dir(s.target(dir.Path))] = true
	}
	var dirs []string
	for dir := range changed {
		if DirMode(dir) != 0 {
			dirs = append(dirs, dir)
		}
	}
	return Flush(dirs)
}

// takeOutNew moves the new files back into the stage, unless the user has changed them.
func (s *Stage) takeOutNew() error {
	for i, file := range s.Files {
		target := s.target(file.Path)
		if !file.New.equals(Identify(target)) {
			continue
		}
		var err error
		if exists(s.backup(i)) {
			err = exchange(s.backup(i), target, s.staged(file))
		} else {
			err = rename(target, s.staged(file))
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
			if err := rmdir(s.target(dir.Path)); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.Dirs {
		if dir.Before != 0 && dir.After == 0 {
			// If something is in the way, putBackOld puts the directory's files aside.
			_ = mkdir(s.target(dir.Path), unix.S_IRWXU)
		}
	}
	return nil
}

// putBackOld returns the old files to their places. One whose place is taken gets another name, in Top.
func (s *Stage) putBackOld() error {
	for i, file := range s.Files {
		target, backup := s.target(file.Path), s.backup(i)
		if !exists(backup) || file.New.equals(Identify(backup)) {
			continue
		}
		if err := rename(backup, target); err == nil {
			continue
		}
		aside := s.target(fmt.Appendf(nil, "%.50s.before%s-%d", filepath.Base(target), s.Name, i))
		if err := os.Rename(backup, aside); err != nil {
			return err
		}
		message := fmt.Sprintf("%s has been changed since, so its other version is in %s", target, aside)
		report.Say(report.Escape(message))
	}
	return nil
}

func (s *Stage) restoreModes() error {
	for _, dir := range slices.Backward(s.Dirs) {
		if dir.Before != 0 {
			if err := chmodDir(s.target(dir.Path), dir.Before); err != nil {
				return err
			}
		}
	}
	return nil
}
