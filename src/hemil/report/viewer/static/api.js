// Requests to `hemil view`. Each names the version of the results that the page shows.

/** The results have changed on disk since the page read them. */
export class Outdated extends Error {}

export class Unreachable extends Error {
  message = "The viewer does not answer. If `hemil view` has stopped, run it again and open its " +
    "new URL. If you reach it through ssh, check that connection.";
}

export async function get(route) {
  const reply = await fetch(route).catch(() => {
    throw new Unreachable();
  });
  if (reply.status === 409) throw new Outdated();
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

export const getJson = async (route) => (await get(route)).json();
