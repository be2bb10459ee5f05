// The mangled name of an instance of these two variables spells out its template arguments. So the
// compiler can answer questions about types and numbers, and no kernel has to run. Every name here
// starts with `runner`, because a user's macro could replace any ordinary name.
template <class...> __device__ char runner_types;
template <long long...> __device__ char runner_numbers;

// The type that is stored in memory, with no qualifiers and no array bounds.
template <class Runner_T, bool = __is_enum(Runner_T)> struct Runner_Stored {
    using runner_type = Runner_T;
};
template <class Runner_T> struct Runner_Stored<Runner_T, true> {
    using runner_type = __underlying_type(Runner_T);
};
template <class Runner_T> struct Runner_Element { using runner_type = Runner_T; };
template <class Runner_T, size_t Runner_N>
struct Runner_Element<Runner_T[Runner_N]> : Runner_Element<Runner_T> {};
template <class Runner_T> __device__ Runner_Stored<Runner_T> runner_store(const volatile Runner_T *);
template <class Runner_T>
using Runner_Plain = typename decltype(runner_store(
    (typename Runner_Element<Runner_T>::runner_type *)0))::runner_type;

// A parameter is reported as a plain type, or as a pointer to a plain type that may be const.
template <class Runner_T> struct Runner_Parameter {
    using runner_plain = Runner_Plain<Runner_T>;
    using runner_type = runner_plain;
};
template <class Runner_T> struct Runner_Parameter<Runner_T *> {
    using runner_plain = Runner_Plain<Runner_T>;
    using runner_type = runner_plain *;
};
template <class Runner_T> struct Runner_Parameter<const Runner_T *> {
    using runner_plain = Runner_Plain<Runner_T>;
    using runner_type = const runner_plain *;
};

template <class...> struct Runner_List;
template <int Runner_I, class Runner_First, class... Runner_Rest>
struct Runner_Nth : Runner_Nth<Runner_I - 1, Runner_Rest...> {};
template <class Runner_First, class... Runner_Rest>
struct Runner_Nth<0, Runner_First, Runner_Rest...> : Runner_Parameter<Runner_First> {};

template <class... Runner_P> struct Runner_Signature {
    using runner_list = Runner_List<typename Runner_Parameter<Runner_P>::runner_type...>;
    template <int Runner_I> using runner_nth = typename Runner_Nth<Runner_I, Runner_P...>::runner_plain;
};
template <class... Runner_P> __device__ Runner_Signature<Runner_P...> runner_of(void (*)(Runner_P...));
template <class Runner_Kernel> using Runner_Of = decltype(runner_of((Runner_Kernel *)0));

#define runner_quote(...) #__VA_ARGS__
#define runner_expand(...) runner_quote(__VA_ARGS__)
