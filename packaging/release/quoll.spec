# The programs are built already, and the kernel is not ours to strip.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w9.zstdio

Name: quoll
Version: %{quoll_version}
Release: 1
Summary: Run a program in a VM of its own, without root
License: See /usr/share/doc/quoll/SOURCES
Requires: e2fsprogs
Recommends: git-core >= 2.38
Requires: /usr/bin/qemu-system-%{_arch}

%description
The program sees the folders that you share, reaches the hosts that you allow,
and uses API keys that it can never read.

%install
cp -a %{quoll_root}/usr %{buildroot}

%files
/usr/bin/quoll
/usr/libexec/quoll
/usr/share/quoll
/usr/share/bash-completion/completions/quoll
/usr/share/fish/vendor_completions.d/quoll.fish
/usr/share/zsh/site-functions/_quoll
%doc /usr/share/doc/quoll
%doc /usr/share/man/man1/*
