class Quoll < Formula
  desc "Run a program in a VM of its own, without root"
  homepage "@URL@"
  url "@URL@/quoll-source-@VERSION@.tar.gz"
  sha256 "@SOURCE_SUM@"

  depends_on "go" => :build
  depends_on "go-task" => :build
  depends_on arch: :arm64
  depends_on "e2fsprogs"
  depends_on macos: :ventura

  # Debian's kernel, the agent and the base image, which only a Linux host can put together.
  resource "guest" do
    url "@URL@/quoll-guest-@VERSION@-arm64.tar.gz"
    sha256 "@GUEST_SUM@"
  end

  def install
    resource("guest").stage buildpath/".build/guest"
    system "./task", "install", "PREFIX=#{prefix}", "GUEST=#{buildpath}/.build/guest"
    system "packaging/release/notices.sh", doc/"copyright/go", bin/"quoll", *Dir[libexec/"quoll/*"]
    generate_completions_from_executable(bin/"quoll", "completion")
  end

  def caveats
    "Quoll's makers have not run it on macOS. Read docs/platforms.md in its source before you trust it."
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/quoll version")
    assert_match "com.apple.security.virtualization", shell_output("codesign -d --entitlements - #{libexec}/quoll/quoll-vmmd")
  end
end
