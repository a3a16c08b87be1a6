package sharefs

import "github.com/hanwen/go-fuse/v2/fs"

// The library finds these by their exact types, and silently does without any that it cannot.
var (
	_ interface {
		fs.NodeGetattrer
		fs.NodeSetattrer
		fs.NodeStatxer
		fs.NodeWriter
		fs.NodeReleaser
		fs.NodeGetlker
		fs.NodeSetlker
		fs.NodeSetlkwer
		fs.NodeCopyFileRanger
		fs.NodeOnForgetter
		fs.NodeWrapChilder
		fs.NodeLookuper
		fs.NodeMkdirer
		fs.NodeMknoder
		fs.NodeSymlinker
		fs.NodeLinker
		fs.NodeCreater
		fs.NodeRenamer
		fs.NodeOpener
		fs.NodeTmpfiler
		fs.NodeGetxattrer
		fs.NodeSetxattrer
		fs.NodeListxattrer
		fs.NodeRemovexattrer
		fs.NodeOpendirHandler
	} = (*node)(nil)
	_ interface {
		fs.FileReader
		fs.FileFsyncer
		fs.FileFlusher
		fs.FileReleaser
		fs.FileReaddirenter
		fs.FileSeekdirer
		fs.FileFsyncdirer
		fs.FileReleasedirer
		fs.FileLookuper
		fs.FileAllocater
	} = (*listing)(nil)
)
