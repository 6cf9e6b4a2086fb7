/* Tells a service manager how the run is, as in sd_notify(3). Without one these do nothing. */
#pragma once

/* Also ends a reload, whether or not it was refused. */
void nv_notify_ready(void);

void nv_notify_reloading(void);

void nv_notify_stopping(void);
