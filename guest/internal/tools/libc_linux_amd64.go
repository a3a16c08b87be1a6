package tools

// These are glibc's loader, and the first directory in which Debian's looks for libraries.
const (
	loaderPath    = "/lib64/ld-linux-x86-64.so.2"
	librariesPath = "/lib/x86_64-linux-gnu"
)
