// Preloaded into the broker, it makes each disk sync take 2 ms longer, as on an ordinary disk.
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) { usleep(2000); return syscall(SYS_fsync, fd); }
int fdatasync(int fd) { usleep(2000); return syscall(SYS_fdatasync, fd); }
