#!/usr/bin/env bash
# Turns the test host in whose namespaces this runs into one shaped like RHEL 8. Arguments: ROOT PARTS
set -euo pipefail
root=$1 parts=$2
sysroot=$(echo "$parts"/*/sysroot)

mkdir -p "$root"/{dev,etc/ld.so.conf.d,home,proc,run/old,sys,tmp,usr/{lib,local/bin,sbin,share},var/tmp}
cp -a "$parts/bin" "$root/usr/"
cp -a "$parts"/lib/*.so* "$root/usr/lib/"
cp -a "$sysroot/lib64" "$root/usr/"
cp -a "$sysroot/usr/lib64/gconv" "$root/usr/lib64/"
cp -a "$sysroot"/usr/bin/{getent,ldd,locale} "$root/usr/bin/"
cp -a "$sysroot"/{sbin/ldconfig,usr/sbin/build-locale-archive} "$root/usr/sbin/"
mkdir "$root/usr/lib/locale"
cp -a "$sysroot/usr/lib64/locale"/{C.utf8,locale-archive.tmpl} "$root/usr/lib/locale/"
for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done
ln -sf bash "$root/usr/bin/sh"
chmod 1777 "$root/tmp"
echo 'include ld.so.conf.d/*.conf' >"$root/etc/ld.so.conf"
echo 'Red Hat Enterprise Linux release 8.10 (Ootpa)' >"$root/etc/redhat-release"

mount --bind "$root" "$root"
for file in passwd group hosts nsswitch.conf resolv.conf localtime; do
    touch "$root/etc/$file"
    mount --bind "/etc/$file" "$root/etc/$file"
done
for folder in dev proc sys; do mount --rbind "/$folder" "$root/$folder"; done
mount --bind /var/tmp "$root/var/tmp"
pivot_root "$root" "$root/run/old"
hash -r

ldconfig
mkdir /usr/share/locale
touch /usr/share/locale/locale.alias
build-locale-archive --install-langs=de_DE
